"""The rules of the wire, as pure functions and plain data. Nothing here does I/O."""
