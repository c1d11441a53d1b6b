"""Corpus files to `tokens`, `sentences` and `spans`. Nothing here imports torch."""
