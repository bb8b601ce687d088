"""The servers under test. All but the stateful one serve the same catalogue."""
