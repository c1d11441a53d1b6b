"""A browser's view of a store: a local server, its workers, and the page in static/."""
