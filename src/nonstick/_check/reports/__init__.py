"""What a run found, and its forms as text, JSON, XML and HTML."""
