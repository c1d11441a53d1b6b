"""Parsed sentences as the tables `tokens`, `sentences` and `spans`."""
