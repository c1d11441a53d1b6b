"""Checking a store, and copying it for other people."""
