"""The ways of loading a model and naming its layers. `FAMILIES` in load.py lists them."""
