"""Reading and writing DuckDB's SQL as syntax trees."""
