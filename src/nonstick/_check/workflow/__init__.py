"""The user's workflow file, and carrying it out."""
