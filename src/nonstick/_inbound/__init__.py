"""Requests that come in: HTTP and stdio, and the edge that adapts clients of earlier revisions."""
