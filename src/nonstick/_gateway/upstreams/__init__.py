"""Reaching an upstream: its policies in order, its replicas, and the sessions of an old one."""
