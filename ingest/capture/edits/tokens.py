"""The tokens that edits are for, and their pieces."""

import json
from typing import Any

import crc32c
import numpy as np

from actstore.common.arrays import Array
from actstore.common.errors import ActstoreError
from actstore.ingest.capture.alignment import NO_LINKS, Links, align
from actstore.ingest.capture.edits.edit import SCOPES
from actstore.ingest.capture.edits.plan import EditPlan, in_blocks
from actstore.ingest.models.options import EDITED, Options, Select
from actstore.ingest.models.sentences import Sentence
from actstore.ingest.models.tokenisers import Pieces, Tokeniser
from actstore.store.layers.layer import Layer
from actstore.store.reader import Store

NOWHERE = -(2**62)  # stands for a `patch_from` that is NULL


class EditedTokens:
    """They are chosen once, when it is made, as the SQL may be random."""

    def __init__(self, store: Store, plan: EditPlan, options: Options, select: Select) -> None:
        self._plan, self._scopes = plan, {edit.scope for edit in plan.edits if edit.scope}
        where, rows = options.edit_where, store.manifest.rows
        self._chosen = self._sources = NO_LINKS.rows  # the tokens, and the rows patched into them
        if where is not None or self._scopes:
            self._chosen = self._sources = (
                np.arange(rows) if where is None else select(store, where)
            )
            if not len(self._chosen):
                raise ActstoreError(
                    f"No token of {store.root} fits {where!r}, so there is nothing to edit."
                )
        if options.patch_from is not None and self._scopes:
            self._sources = select(store, "true", options.patch_from, NOWHERE)[self._chosen]
            is_stray = (self._sources >= rows) | (self._sources < 0) & (self._sources != NOWHERE)
            if is_stray.any():
                raise ActstoreError(
                    f"`patch_from` is {self._sources[is_stray][0]} at token "
                    f"{self._chosen[is_stray][0]}, and no token has that id. Make it NULL there, "
                    "or leave that token out with --edit-where."
                )
        self.provenance: dict[str, Any] = {}
        if plan.provenance:
            self.provenance = plan.provenance | {EDITED: self._checksum()}

    def links(self, sentence: Sentence, pieces: Pieces, tokeniser: Tokeniser) -> tuple[Links, ...]:
        """For each of SCOPES, the edited pieces. A patch's rows are those that it reads."""
        if not self._scopes:
            return ()
        found = dict.fromkeys(SCOPES, NO_LINKS)
        for scope in self._scopes:
            links = align(sentence, pieces, scope, tokeniser).values
            places = self._chosen.searchsorted(links.rows).clip(max=len(self._chosen) - 1)
            rows = links.rows if scope == "mean" else self._sources[places]
            found[scope] = links._replace(rows=rows).take(
                (self._chosen[places] == links.rows) & (rows >= 0)
            )
        return tuple(found.values())

    def _checksum(self) -> int:
        """Of the edits, their tokens, and all the values that are patched in."""
        value = crc32c.crc32c(json.dumps(self._plan.provenance, sort_keys=True).encode())
        for ids in self._chosen, self._sources:
            value = crc32c.crc32c(ids.astype("<i8").tobytes(), value)
        for edit in self._plan.edits:
            if isinstance(edit.values, Layer):
                value = _patch_checksum(edit.values, self._sources, edit.units, value)
        return value


def _patch_checksum(layer: Layer, rows: Array, units: Array, value: int) -> int:
    is_empty = True
    for block in in_blocks(layer, np.unique(rows[rows >= 0]), units):
        is_empty = is_empty and bool(np.isnan(block).all())
        value = crc32c.crc32c(block.astype("<f4").tobytes(), value)
    if is_empty:
        raise ActstoreError(
            f"{layer.name} has no value for any token that is to be patched. Check --edit-where "
            "and --patch-from."
        )
    return value
