"""The format on disk: write, commit, read. docs/format.md specifies it."""
