"""Statistics over layers: declared once, run by one executor."""
