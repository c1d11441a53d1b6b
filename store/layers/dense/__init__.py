"""Layers that store every value, in tiles of a fixed size."""
