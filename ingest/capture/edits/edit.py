"""One edit, and making a list of them in a pass."""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from actstore.common.arrays import Array
from actstore.ingest.capture.alignment import Aligned
from actstore.ingest.capture.edits.places import Place
from actstore.ingest.models.editing import Change, Index, as_vectors, changing
from actstore.ingest.models.taps import listening
from actstore.store.layers.layer import Layer

# The pieces of a token that an edit may be for, as the pools that link to them: all, or one.
SCOPES = ("mean", "first", "last")


class Edit(NamedTuple):
    """Sets some ascending units to `values`, or `adds` those to them."""

    place: Place
    units: Array
    values: Array | Layer  # one for each unit, or a stored layer with a row for each token
    adds: bool
    scope: str | None  # None is every position, those of special tokens too
    is_shared: bool
    is_by_step: bool  # whether it makes a recurrent layer run one step at a time

    def apply(self, values: Tensor, read: Tensor, tokens: Tensor | None) -> None:
        """Change vectors [..., unit]. An SAE encodes those `read`, which mostly are the same."""
        wanted, sae = self.values, self.place.sae
        if isinstance(wanted, Layer):
            assert tokens is not None
            wanted = wanted.read(tokens.numpy(), self.units)
        new, units = torch.from_numpy(wanted), torch.from_numpy(self.units)
        if sae is None:
            some: Any = slice(None) if len(units) == values.shape[-1] else units.to(values.device)
            new, old = new.to(values), values[..., some]
            values[..., some] = old + new if self.adds else old.where(new.isnan(), new)
            return
        if (head := sae.config.head) is not None:
            values, read = (x.narrow(-1, head * sae.d_in, sae.d_in) for x in (values, read))
        x, units = read.reshape(-1, sae.d_in).to(sae.W_enc), units.to(sae.W_enc.device)
        amounts = new.to(x).expand(len(x), -1)
        if not self.adds:
            amounts = (amounts - sae.some_features(x, units)).masked_fill(amounts.isnan(), 0)
        values += sae.effect(amounts, units, x).reshape(values.shape).to(values)


def editor(
    root: nn.Module, edits: Sequence[Edit], windows: Sequence[Aligned], prefix: int, length: int
) -> Callable[[int, int, int], Any]:
    """What `Passes` needs to edit a batch of `length` positions, whose text starts at `prefix`."""
    tables = {}
    for scope in {edit.scope for edit in edits if edit.scope}:
        table = np.full((len(windows), length), -1)
        for member, window in enumerate(windows):
            links = window.edited[SCOPES.index(scope)]
            table[member, links.pieces + prefix] = links.rows
        tables[scope] = torch.from_numpy(table)
    due = [(edit, tables[edit.scope] if edit.scope else None) for edit in edits]
    due = [(edit, table) for edit, table in due if table is None or table.max() >= 0]
    return functools.partial(_editing, root, due)


@contextmanager
def _editing(
    root: nn.Module, due: list[tuple[Edit, Tensor | None]], batch: int, time: int, start: int
) -> Iterator[None]:
    """Each edit comes with the token that each member and position stands for, or -1."""
    places = {edit.place.name: edit.place for edit, _ in due}
    inputs = {name: place.reads for name, place in places.items() if place.reads != place.site}
    heard: dict[str, Tensor] = {}  # what transcoders read

    def hear(name: str, values: Any) -> None:
        heard[name] = as_vectors(inputs[name], values, batch, time).clone()

    def apply(edit: Edit, table: Tensor | None, values: Tensor, index: Index) -> None:
        read = heard[edit.place.name] if edit.place.name in inputs else values
        if table is None:
            edit.apply(values, read, None)
        elif (is_due := table[index] >= 0).any():
            edit.apply(some := values[is_due], read[is_due], table[index][is_due])
            values[is_due] = some

    changes = [
        Change(edit.place.site, functools.partial(apply, edit, table), edit.is_shared)
        for edit, table in due
    ]
    with changing(root, changes, batch, time, start), ExitStack() as stack:
        if inputs:
            stack.enter_context(listening(root, {n: s.tap for n, s in inputs.items()}, hear))
        yield
