"""The user-item graph, and the part of it that one batch needs."""
