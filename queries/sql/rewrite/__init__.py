"""Rewriting vectors and `activations` into SQL that plain DuckDB can run."""
