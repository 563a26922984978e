"""A search for settings on Ray Tune."""
