"""Passes an agent's LLM calls on, and notes the conversation behind each tool call."""
