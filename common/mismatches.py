"""Reporting the parts of an annotation that do not fit a store."""

from collections.abc import Sequence

from actstore.common.errors import ActstoreError, warn

MAX_LISTED = 10


def report_mismatches(source: str, faults: Sequence[str], count: int, skip_bad: bool) -> None:
    """`faults` describes the first of `count`."""
    if not count:
        return
    lines = [*faults[:MAX_LISTED], *[f"and {count - MAX_LISTED:,} more"] * (count > MAX_LISTED)]
    listing = f"{count:,} place{'s' * (count > 1)} where {source} does not match the store:"
    listing = "\n  ".join([listing, *lines])
    if not skip_bad:
        raise ActstoreError(
            f"Found {listing}\nNothing was added. Correct them, or leave them out with --skip-bad "
            "(skip_bad=True in Python)."
        )
    warn(f"Left out {listing}")
