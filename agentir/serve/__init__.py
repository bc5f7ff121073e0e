"""`agentir serve`: a retriever over HTTP and MCP."""
