"""A store in S3, or in anything else that fsspec has a file system for."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import fsspec

from actstore.common.errors import ActstoreError, damaged
from actstore.store.io.place import MISSING, File, check_size
from actstore.store.io.remote import Remote, RemoteFile, TransientError

T = TypeVar("T")

_LOGIN = (
    "Check the credentials, in the environment or in storage_options. A public S3 bucket needs "
    "storage_options={'anon': True}, or FSSPEC_S3_ANON=true."
)


class Bucket(Remote):
    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        super().__init__(url, options)
        self.takes_captures = url.startswith(("s3://", "s3a://"))  # which has conditional writes

    def open(self, key: str, limit: int) -> File:
        size = self.run(key, lambda files, path: files.size(path), "read")
        check_size(self.name(key), size, limit)
        return RemoteFile(self, key, size)

    def read(self, key: str, limit: int) -> bytes:
        self.open(key, limit)
        return self.run(key, lambda files, path: files.cat_file(path), "read")

    def read_range(self, key: str, start: int, stop: int) -> bytes:
        return self.call(key, lambda files, path: files.cat_file(path, start=start, end=stop))

    def names(self) -> set[str]:
        def listing(files: Any, path: str) -> list[str]:
            with suppress(FileNotFoundError):
                return [name for name in files.ls(path, detail=False) if name != f"{path}/"]
            return []

        return {name.rstrip("/").rpartition("/")[2] for name in self.run("", listing)}

    def put(self, key: str, draft: Path) -> None:
        def upload(files: Any, path: str) -> None:
            if "s3" not in files.protocol:  # there it would make a bucket
                files.makedirs(path.rpartition("/")[0], exist_ok=True)
            files.put_file(str(draft), path)

        self.run(key, upload)
        draft.unlink()

    def remove(self, key: str) -> None:
        self.run(key, lambda files, path: files.rm_file(path))

    def run(self, key: str, work: Callable[[Any, str], T], verb: str = "write") -> T:
        """`call`, with retries."""
        return self.retried(key, lambda: self.call(key, work, verb), verb)

    def call(self, key: str, work: Callable[[Any, str], T], verb: str = "read") -> T:
        """One attempt at `work`, which gets the file system and the path of `key` in it."""
        files, folder = self.client
        try:
            return work(files, f"{folder}/{key}".rstrip("/"))
        except Exception as error:  # file systems differ in what they raise
            cause = str(error).rstrip(".") or type(error).__name__
            if isinstance(error, FileNotFoundError) and verb == "read":
                raise damaged(self.name(key), MISSING) from None
            if isinstance(error, PermissionError) or "Credential" in type(error).__name__:
                raise self.failure(key, cause, _LOGIN, verb) from None
            if isinstance(error, FileNotFoundError | TypeError | ValueError | NotImplementedError):
                raise self.failure(key, cause, "Check the URL and the options.", verb) from None
            raise TransientError(cause) from None

    def _connect(self) -> tuple[Any, str]:
        # A cached listing would hide that a store has changed, and a cached instance that the
        # environment's credentials have.
        options = {"use_listings_cache": False, "skip_instance_cache": True, **self._options}
        try:
            files, folder = fsspec.url_to_fs(self._url, **options)
        except Exception as error:
            if isinstance(error, ImportError) and self._url.startswith("s3"):
                raise ActstoreError(f"{self} needs the extra [s3], or pip install s3fs.") from None
            raise self.failure("", str(error), "Check the URL and the options.", "open") from None
        return files, folder.rstrip("/")
