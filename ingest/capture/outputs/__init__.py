"""What a capture can keep of a model's work: a file for each kind, listed in `kinds.py`."""
