"""New layers and columns from what a store already holds."""
