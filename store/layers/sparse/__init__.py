"""Layers that store only what is not zero: by row in tiles, and again by unit in an index."""
