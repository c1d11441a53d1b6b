"""What CSV, JSON and Parquet corpora have in common: a record is a sentence, or a word."""
