"""The replicas under test, and the checker's own servers around them."""
