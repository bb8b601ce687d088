"""Which upstream a request goes to, and how several upstreams look like one server."""
