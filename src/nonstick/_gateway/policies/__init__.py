"""What the gateway does to a request on its way to an upstream."""
