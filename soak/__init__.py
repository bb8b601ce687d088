"""The fault run. docs/faults.md explains it."""
