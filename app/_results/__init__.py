"""The class `Result`, and how it is shown and written."""
