"""Reporting the parts of an annotation that do not fit a store."""

from collections.abc import Sequence

from actstore.common.errors import ActstoreError, warn

MAX_LISTED = 10


def report_mismatches(source: str, faults: Sequence[str], count: int, skip_bad: bool) -> None:
    """Raise an error, or with `skip_bad` warn. `faults` describes the first few of `count`."""
    if not count:
        return
    more = [f"and {count - MAX_LISTED:,} more"] if count > MAX_LISTED else []
    places = f"{count:,} places" if count > 1 else "1 place"
    listing = f"{places} where {source} does not match the store:"
    listing = "\n  ".join([listing, *faults[:MAX_LISTED], *more])
    if not skip_bad:
        raise ActstoreError(
            f"Found {listing}\nNothing was added. Correct them, or leave them out with --skip-bad "
            "(skip_bad=True in Python)."
        )
    warn(f"Left out {listing}")
