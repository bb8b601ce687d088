"""What a running server owns: its store, threads, keys, leases and notifications."""
