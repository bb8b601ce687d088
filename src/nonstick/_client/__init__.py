"""The client: rounds of questions, tasks, retries, caching and tracing, on top of a connection."""
