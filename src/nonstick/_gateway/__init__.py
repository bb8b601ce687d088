"""The gateway: servers that already exist, behind one stateless endpoint."""
