"""The Skills extension: a folder of Agent Skills as resources with digests, and their verified loading."""
