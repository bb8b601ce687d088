"""What a running server owns: its store, threads, keys and notifications."""
