"""The values that SQL's vectors stand for."""
