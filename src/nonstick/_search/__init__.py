"""Tool search: a few fixed tools in place of a long list."""
