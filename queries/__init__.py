"""Reductions on dask, SQL and analyses."""
