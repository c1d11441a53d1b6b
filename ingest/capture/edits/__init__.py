"""Ablating, steering and patching a model while it is captured."""
