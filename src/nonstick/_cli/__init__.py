"""The `nonstick` command: argument parsing and printing."""
