"""The user's own vector databases."""
