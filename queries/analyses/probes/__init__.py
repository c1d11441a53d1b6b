"""Probes: linear models that read a target off a layer, with their baselines."""
