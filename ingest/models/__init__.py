"""Training models and capturing their activations: the only place with torch."""
