"""The HTTP side: who is let in, the page's files, and questions to the workers."""

import json
import re
import secrets
from pathlib import Path

import flask
import msgspec

from actstore._dataset.dataset import Dataset
from actstore._explorer.handlers import HANDLERS, overview
from actstore._explorer.pool import Pool
from actstore._explorer.worker import Reply, answer
from actstore.common.errors import ActstoreError

MAX_REQUEST_BYTES = 1 << 20
# Any port, since a tunnel may end on another. A name that only resolves to here is refused.
LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?")
# What the page for an address without the token is made of. These say nothing of the store.
PUBLIC = (
    "locked.js",
    "icon.svg",
    "parts/bookmark.js",
    *(f"styles/{name}.css" for name in ("page", "parts", "controls")),
)
HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def create_app(dataset: Dataset, pool: Pool, token: str) -> flask.Flask:
    """The web app. The token starts every path: a cookie would also go to other local servers."""
    app, request = flask.Flask(__name__, static_url_path=f"/{token}"), flask.request
    locked = Path(app.root_path, "static", "locked.html").read_bytes()

    @app.before_request
    def guard() -> flask.Response | None:
        host = request.headers.get("Host", "")
        origin = request.headers.get("Origin", f"http://{host}")
        if not LOOPBACK.fullmatch(host) or origin != f"http://{host}":
            return _refusal(403, "The explorer answers only its own page, on 127.0.0.1.")
        given = request.path.lstrip("/").partition("/")[0]
        if secrets.compare_digest(given.encode(), token.encode()):
            return None
        if request.method == "GET" and (name := request.path.removeprefix("/public/")) in PUBLIC:
            return app.send_static_file(name)
        if request.method == "GET" and "text/html" in request.headers.get("Accept", ""):
            return flask.Response(locked, 403, mimetype="text/html")
        return _refusal(
            403,
            "This address lacks the token of the explorer that is running. Reload the page to come "
            "back to this view, or open the address that `actstore explore` printed.",
        )

    @app.after_request
    def harden(response: flask.Response) -> flask.Response:
        response.headers.update(HEADERS)
        return response

    @app.get(f"/{token}/")
    def page() -> flask.Response:
        return app.send_static_file("index.html")

    @app.post(f"/{token}/api/store")
    def store() -> flask.Response:
        """Describe the store. This runs no SQL, so it need not wait for a worker to start."""
        return _response(answer(overview.store, dataset, {}))

    @app.post(f"/{token}/api/<name>")
    def ask(name: str) -> flask.Response:
        if name not in HANDLERS:
            return _refusal(404, f"The questions are: store, {', '.join(HANDLERS)}.")
        try:
            asked = msgspec.json.decode(request.get_data(), type=dict[str, str])
        except (msgspec.DecodeError, UnicodeError) as error:
            return _refusal(400, f"The request is not a JSON object of strings: {error}")
        try:
            return _response(pool.ask(name, asked, request.environ["waitress.client_disconnected"]))
        except ActstoreError as error:
            return _refusal(503, str(error))

    return app


def _response(reply: Reply) -> flask.Response:
    notes = {"Actstore-Warnings": json.dumps(reply.warnings)}
    return flask.Response(reply.body, reply.status, notes, mimetype=reply.type)


def _refusal(status: int, message: str) -> flask.Response:
    return _response(Reply.error(status, message))
