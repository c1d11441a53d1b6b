"""A store's data for other tools: files, xarray and torch batches."""
