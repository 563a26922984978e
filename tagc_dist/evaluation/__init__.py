"""Top-K lists over the whole catalogue, and their accuracy."""
