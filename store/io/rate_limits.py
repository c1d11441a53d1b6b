"""The waits that servers have asked for, which all stores and threads of a process share."""

import math
import threading
import time

from actstore.common.errors import ActstoreError, printable

POLL_SECONDS = 0.25

_resume_at: dict[str, float] = {}  # by host
_cancelled: set[str] = set()  # the hosts whose current wait the user has interrupted
_lock = threading.Lock()


def hold_requests(host: str, seconds: float) -> bool:
    """Make requests to `host` wait. Return whether they were not waiting yet."""
    with _lock:
        now, resume_at = time.monotonic(), _resume_at.get(host, 0)
        _resume_at[host] = max(resume_at, now + seconds)
        if is_new := resume_at <= now:
            _cancelled.discard(host)
    return is_new


def wait_for(host: str) -> None:
    while (left := _resume_at.get(host, 0) - time.monotonic()) > 0:
        if host in _cancelled:
            raise ActstoreError(
                f"{printable(host)} takes no requests for another {math.ceil(left)} s, and the "
                "wait was interrupted. Try again then."
            )
        time.sleep(min(left, POLL_SECONDS))


def cancel_waits() -> None:
    """End the waits of all threads. Ctrl-C reaches only the main one."""
    with _lock:
        _cancelled.update(_resume_at)
