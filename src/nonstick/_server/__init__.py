"""What authors import: the server, its decorators and the context."""
