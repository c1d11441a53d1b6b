"""What the files of a store are called and what they hold, as docs/format.md specifies it."""
