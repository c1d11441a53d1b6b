"""Placing spans from elsewhere on the tokens of a store."""
