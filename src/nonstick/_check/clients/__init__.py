"""The checker's own clients, which name the replica of every exchange."""
