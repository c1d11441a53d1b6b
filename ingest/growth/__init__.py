"""Appending a corpus to a store, and repeating its captures on the new text."""
