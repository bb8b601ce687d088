"""Handles: typed values that any replica can load, and that an operation makes and edits once."""
