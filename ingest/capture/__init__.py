"""Running a model over a store's text, and storing its activations."""
