"""Corpora to tables, models to layers, and training."""
