"""Starting and stopping the explorer."""

import contextlib
import html
import os
import secrets
import socket
import sys
import threading
import webbrowser
from typing import TYPE_CHECKING, Any, Self

import actstore
from actstore._explorer.pool import Pool
from actstore.common.errors import ActstoreError, positive, whole_number
from actstore.common.files import PathLike

if TYPE_CHECKING:  # Arrow and the web server are imported only once the workers are starting
    from actstore._dataset.dataset import Dataset

HOST = "127.0.0.1"
THREADS = 16  # most of them only wait for a worker
# The memory limit bounds only working memory. This is for the libraries, answers and the like.
SPARE_BYTES = 2 << 30


def explore(
    store: "PathLike | Dataset",
    *,
    port: int = 0,
    browser: bool = True,
    timeout: float = 60,
    memory_limit: int | str | None = None,
) -> "Explorer":
    """Serve [the explorer](explorer.md) on 127.0.0.1 in the background, and open its page.

    Args:
        store: A path, a URL or a `Dataset`.
        port: The port to listen on. With 0, any free port is used.
        browser: Whether to open the page, if there is a desktop.
        timeout: The most seconds that a query may run.
        memory_limit: The working memory of each of the explorer's two workers, in bytes or as a
            text such as `"4GB"`. A `Dataset` keeps the limit that it was opened with.

    Returns:
        The running [`Explorer`](#explorer). In a script, end with its `wait()`.

    Example:
        actstore.explore("actstore-demo/demo.acts").wait()
    """
    port, pool = whole_number("port", port, 0, 65535), Pool(positive("timeout", timeout))
    try:
        if not isinstance(store, actstore.Dataset):
            store = actstore.open(store, memory_limit=memory_limit)
        elif memory_limit is not None:
            raise ActstoreError("A Dataset has its own memory limit. Give it to `actstore.open`.")
        explorer = Explorer(store, port, pool)
    except BaseException:
        pool.close()
        raise
    if browser and _has_desktop():
        threading.Thread(target=webbrowser.open, args=[explorer.url], daemon=True).start()
    return explorer


class Explorer:
    """A running explorer, from [`explore`](#explore). A `with` block closes it at the end.

    Attributes:
        url: The address of the page. It includes the secret token of this run.
    """

    def __init__(self, dataset: "Dataset", port: int, pool: Pool) -> None:
        import waitress

        from actstore._explorer.web import MAX_REQUEST_BYTES, create_app

        try:
            listener = socket.create_server((HOST, port))
        except OSError as error:
            raise ActstoreError(
                f"Cannot listen on port {port}: {os.strerror(error.errno or 0)}. Choose another "
                "--port, or leave it out for any free one."
            ) from None
        token = secrets.token_urlsafe(18)
        self.url = f"http://{HOST}:{listener.getsockname()[1]}/{token}/"
        self._pool = pool
        pool.serve(dataset, dataset._resources.memory + SPARE_BYTES)
        self._channels: dict[int, Any] = {}
        self._server = waitress.create_server(
            create_app(dataset, self._pool, token),
            self._channels,
            sockets=[listener],
            threads=THREADS,
            max_request_body_size=MAX_REQUEST_BYTES,
            channel_request_lookahead=1,  # to notice a client that has gone
        )
        self._thread = threading.Thread(target=self._server.run, daemon=True)
        self._thread.start()

    def wait(self) -> None:
        """Keep serving until you press Ctrl-C, and then close. A script should end with this."""
        with self, contextlib.suppress(KeyboardInterrupt):
            while self._thread.is_alive():  # an interrupted join would mark the thread as ended
                threading.Event().wait(0.2)

    def close(self) -> None:
        """Stop the server and any query that is running."""
        from waitress import wasyncore

        self._pool.close()
        if self._channels:
            self._server.task_dispatcher.shutdown()
            self._server.trigger.pull_trigger(lambda: wasyncore.close_all(self._channels))
        self._thread.join()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Explorer at {self.url}>"

    def _repr_html_(self) -> str:
        url = html.escape(self.url)
        return f'Explorer at <a href="{url}" target="_blank" rel="noreferrer">{url}</a>'


def _has_desktop() -> bool:
    """Whether there is a desktop. Without one, a text browser would take over the terminal."""
    return sys.platform == "darwin" or any(
        map(os.getenv, ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER"))
    )
