"""What outlives a request: sealed answers, handles, operations, tasks and events."""
