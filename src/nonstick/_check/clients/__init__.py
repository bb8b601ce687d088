"""The checker's own MCP clients. The caller chooses the replica for every request."""
