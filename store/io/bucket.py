"""A store in S3, or in anything else that fsspec has a file system for."""

from collections.abc import Callable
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
    def open(self, key: str, limit: int) -> File:
        size = self.retried(key, lambda: self.call(key, lambda files, path: files.size(path)))
        check_size(self.name(key), size, limit)
        return RemoteFile(self, key, size)

    def read(self, key: str, limit: int) -> bytes:
        self.open(key, limit)
        return self.retried(key, lambda: self.call(key, lambda files, path: files.cat_file(path)))

    def read_range(self, key: str, start: int, stop: int) -> bytes:
        return self.call(key, lambda files, path: files.cat_file(path, start=start, end=stop))

    def call(self, key: str, work: Callable[[Any, str], T], verb: str = "read") -> T:
        """One attempt at `work`, which gets the file system and the path of `key` in it."""
        files, folder = self.client
        try:
            return work(files, f"{folder}/{key}".rstrip("/"))
        except Exception as error:  # each file system has its own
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
