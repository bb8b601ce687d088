"""The migration checker. It works from outside, and assumes nothing of a server that the protocol does not."""
