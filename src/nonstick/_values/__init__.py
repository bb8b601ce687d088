"""Pure functions on values: their stored form, their digests, their owners and their sealing."""
