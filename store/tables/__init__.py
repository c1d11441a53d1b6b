"""Reading and writing the Parquet parts of a table."""
