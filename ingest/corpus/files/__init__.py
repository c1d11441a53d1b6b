"""Files as text or as records: compression, encodings, CSV, JSON, Parquet and column types."""
