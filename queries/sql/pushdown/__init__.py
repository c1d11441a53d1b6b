"""Finding the aggregates and rankings that the engine can compute in place of DuckDB."""
