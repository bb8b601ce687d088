"""Code mode: a model's script calls the tools, and only its result returns."""
