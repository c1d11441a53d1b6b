"""What each group of a `Dataset`'s methods needs from it."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from actstore.queries.data import Data


class Base:
    def _data(self) -> "Data":
        raise NotImplementedError

    def _writable(self, on_s3: bool = False) -> "Data":
        raise NotImplementedError
