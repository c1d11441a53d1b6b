"""Where a store lies: a folder, a web server, or anything else that fsspec reaches."""

import os
import urllib.parse
from collections.abc import Mapping
from typing import Any

from actstore.common.errors import ActstoreError
from actstore.common.files import PathLike, local_path
from actstore.store.io.folder import Folder
from actstore.store.io.place import Place


def locate(where: PathLike | Place, options: Mapping[str, Any] | None = None) -> Place:
    if isinstance(where, Place):
        return where
    if not isinstance(where, str | os.PathLike):
        raise ActstoreError(f"A store is named by a path or a URL, not a {type(where).__name__}.")
    if not isinstance(options, Mapping | None):
        raise ActstoreError("`storage_options` must be a dict, such as {'anon': True}.")
    url = os.fspath(where)
    scheme, is_url, rest = url.partition("://")
    if not is_url:
        return Folder(local_path(url))
    if scheme == "file":
        return Folder(local_path(urllib.parse.unquote(rest)))

    from actstore.store.io.bucket import Bucket
    from actstore.store.io.hub import Hub
    from actstore.store.io.web import Web

    kinds: dict[str, type[Web]] = {"http": Web, "https": Web, "hf": Hub}
    return kinds.get(scheme.lower(), Bucket)(url, options or {})
