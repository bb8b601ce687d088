"""Shared storage: one small interface, on SQLite and PostgreSQL."""
