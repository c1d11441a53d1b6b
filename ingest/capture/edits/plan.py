"""Checking the edits that a capture's options ask for, and describing them for its provenance."""

import os
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from actstore.common.arrays import Array
from actstore.common.errors import ActstoreError, unknown, whole_number
from actstore.common.files import local_path
from actstore.ingest.capture.edits.edit import Edit
from actstore.ingest.capture.edits.places import Place, Places, check_whole
from actstore.ingest.corpus.files.user_tables import as_table
from actstore.ingest.models.options import EDIT_SAES, Options
from actstore.store.layers.layer import Layer


class EditPlan:
    """The `edits`, in the order in which one place gets them: patch, ablate, steer.

    `provenance` has them as options that need no store: the model's names, and plain numbers.
    """

    def __init__(self, places: Places, options: Options) -> None:
        self._places, self._options = places, options
        self._scope = None if options.edit_where is None else "mean"
        self.edits: list[Edit] = []
        self.provenance: dict[str, Any] = {}
        for _, place, source in self._each("patch"):
            self._patch(place, source, places.stored.layers)
        for name, place, units in self._each("ablate"):
            self._ablate(name, place, _units(place, units))
        for _, place, vector in self._each("steer"):
            self._steer(place, vector, places.is_gate(place.site))
        given = {"edit_where": options.edit_where, "patch_from": options.patch_from}
        self.provenance |= {option: sql for option, sql in given.items() if sql is not None}

    def _each(self, option: str) -> Iterator[tuple[str, Place, Any]]:
        for name, value in (getattr(self._options, option) or {}).items():
            for place in self._places.named(str(name)):
                if place.name in self.provenance.get(option, {}):
                    raise ActstoreError(f"`{option}` names {place.name} twice. Name it once.")
                if place.sae is not None:
                    self._note(EDIT_SAES, place, place.sae.describe())
                yield str(name), place, value

    def _note(self, option: str, place: Place, value: Any) -> None:
        self.provenance.setdefault(option, {})[place.name] = value

    def _add(self, place: Place, units: Array, values: Any, adds: bool, scope: str | None) -> None:
        if len(units):
            kind = self._places.is_shared(place.site), self._places.is_gate(place.site)
            self.edits.append(Edit(place, units, values, adds, scope, *kind))

    def _ablate(self, name: str, place: Place, units: Array) -> None:
        to, values = self._options.ablate_to, np.zeros(len(units), np.float32)
        if to == "mean":
            values = _means(self._places.record_of(name, place), units)
        elif isinstance(to, Mapping) and name in to:
            known, given = _numbers("ablate_to", place, to[name])
            if len(lacking := np.setdiff1d(units, known)):
                raise ActstoreError(f"`ablate_to` has no value for {name}[{lacking[0]}]. Add one.")
            values = given[known.searchsorted(units)]
        self._note("ablate", place, units.tolist())
        if values.any():
            self._note("ablate_to", place, _by_unit(units, values))
        self._add(place, units, values, False, self._scope)

    def _steer(self, place: Place, vector: Any, is_gate: bool) -> None:
        units, values = _numbers("steer", place, vector, self._options.steer_by)
        is_whole = len(units) == place.units
        self._note("steer", place, values.tolist() if is_whole else _by_unit(units, values))
        if values.any() or not is_gate:  # single steps would round otherwise than torch's kernel
            self._add(place, units, values, True, self._scope)

    def _patch(self, place: Place, source: Any, layers: Mapping[str, Layer]) -> None:
        given = dict(source) if isinstance(source, Mapping) else {"layer": source}
        if not isinstance(name := given.get("layer"), str) or given.keys() - {"layer", "units"}:
            raise ActstoreError(
                f"`patch` needs a stored layer for {place.name}: its name, or "
                "{'layer': name, 'units': [17, 40]}."
            )
        if name not in layers:
            raise unknown("stored layer to patch in", name, layers)
        check_whole(layer := layers[name])
        if layer.spec.units != place.units:
            raise ActstoreError(
                f"{name} has {layer.spec.units:,} units, and {place.name} of the model has "
                f"{place.units:,}. Patch in a layer of that width."
            )
        pool, per = (layer.spec.provenance.get(key) for key in ("pool", "per"))
        if pool in ("mean", "max") or (per and pool == "first"):
            raise ActstoreError(
                f"{name} was captured with --pool {pool}, so its values are not those of a piece "
                "of its tokens. Capture it with --pool last, and patch that in."
            )
        units = _units(place, given.get("units"))
        is_whole = len(units) == place.units
        self._note("patch", place, name if is_whole else {"layer": name, "units": units.tolist()})
        self._add(place, units, layer, False, "first" if pool == "first" else "last")


def _units(place: Place, given: Any) -> Array:
    """Ascending units. None is all of them."""
    if given is None:
        return np.arange(place.units)
    listed = given if isinstance(given, list) else [given]
    numbers = [whole_number(f"A unit of {place.name}", u, 0, place.units - 1) for u in listed]
    return np.unique(np.array(numbers, np.int64))


def _numbers(option: str, place: Place, given: Any, factor: float = 1) -> tuple[Array, Array]:
    """Ascending units and a number for each, from a whole vector, a dict by unit, or a file."""
    if isinstance(given, str | os.PathLike):
        given = _read(given)
    units = np.arange(place.units)
    if isinstance(given, Mapping):
        keys = [int(key) if isinstance(key, str) and key.isdecimal() else key for key in given]
        if len(units := _units(place, keys)) < len(keys):
            raise ActstoreError(f"`{option}` names a unit of {place.name} twice. Name it once.")
        given = [*map(dict(zip(keys, given.values(), strict=True)).get, units.tolist())]
    try:
        with np.errstate(over="ignore"):
            values = (np.array(given, np.float64) * factor).astype(np.float32)
    except (TypeError, ValueError):
        values = np.full(len(units), np.nan)
    if values.shape != units.shape:
        raise ActstoreError(
            f"`{option}` has the shape {values.shape} for {place.name}, which has "
            f"{place.units:,} units. Give one vector of that width, or a dict such as {{17: 2.5}}."
        )
    if not np.isfinite(values).all():
        raise ActstoreError(f"`{option}` needs finite numbers for {place.name}. Check its values.")
    return units, values


def _read(path: Any) -> Any:
    """An array in a .npy file, or a table of `unit` and `weight`, as `probe --direction` writes."""
    if (file := local_path(path)).suffix == ".npy":
        try:
            return np.load(file, allow_pickle=False)
        except (OSError, ValueError, EOFError) as error:
            raise ActstoreError(f"Cannot read {file}: {error}. Save it with numpy.save.") from None
    table = as_table(path, "vector").to_pydict()
    if not {"unit", "weight"} <= table.keys() or len({*table["unit"]}) < len(table["unit"]):
        raise ActstoreError(
            f"{file} holds no one vector. Give a .npy file, or a table with the columns unit and "
            "weight that has each unit once."
        )
    return dict(zip(table["unit"], table["weight"], strict=True))


def _by_unit(units: Array, values: Array) -> dict[str, float]:
    return dict(zip(map(str, units.tolist()), values.tolist(), strict=True))


def _means(layer: Layer, units: Array) -> Array:
    """Added up in order, so that a capture which resumes finds the very same numbers."""
    sums, counts, stored = np.zeros(len(units)), np.zeros(len(units)), layer.stored
    if not len(units):
        return sums.astype(np.float32)
    for values in in_blocks(stored, range(stored.spec.rows), units):
        sums += np.nansum(values, axis=0, dtype=np.float64)
        counts += (~np.isnan(values)).sum(axis=0)
    if not counts.all():
        raise ActstoreError(
            f"{layer.name}[{units[counts.argmin()]}] is NULL for every token, so it has no mean. "
            "Ablate it to zero."
        )
    return (sums / counts).astype(np.float32)


def in_blocks(layer: Layer, rows: Array | range, units: Array) -> Iterator[Array]:
    size = max((1 << 22) // len(units), 1)
    for start in range(0, len(rows), size):
        yield layer.read(np.asarray(rows[start : start + size]), units)
