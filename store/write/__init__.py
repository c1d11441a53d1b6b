"""Making and changing stores. Each change is committed whole, or not at all."""
