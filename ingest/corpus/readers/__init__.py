"""One reader for each corpus format. docs/corpora.md links to their conventions."""
