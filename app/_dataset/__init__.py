"""The class `Dataset`."""
