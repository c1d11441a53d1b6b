"""One reader for each corpus format. docs/corpora.md gives their conventions."""
