"""README.md of a copy: what it holds, how it was made, and how to begin with it."""

import json
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from actstore.common.errors import printable, warn
from actstore.common.files import replace_file
from actstore.store.format.manifest import CARD, LayerSpec, Manifest
from actstore.store.format.privacy import scrubbed
from actstore.store.format.stale import stale_names
from actstore.store.reader import Store


def card(manifest: Manifest, columns: Mapping[str, Sequence[str]], address: str) -> str:
    """Write the card from a scrubbed manifest. `address` is where readers will find the store."""
    return "\n".join(_lines(manifest, columns, address)) + "\n"


def renew_card(old: Store, new: Store) -> None:
    """Make the card of a copy describe it after an append, unless someone has edited it."""
    if (path := new.root / CARD).is_file():
        with suppress(OSError):
            if path.read_bytes() == _card_in_folder(old):
                replace_file(path, _card_in_folder(new))
                return
        warn(
            f"{path} is kept, and does not credit the new corpus. `actstore copy` writes a new one."
        )


def _card_in_folder(store: Store) -> bytes:
    def public(part: Any) -> Any:
        return replace(part, provenance=scrubbed(part.provenance))

    manifest = store.manifest
    layers = {name: public(spec) for name, spec in manifest.layers.items()}
    manifest = replace(public(manifest), layers=layers, columns=[*map(public, manifest.columns)])
    return card(
        manifest, {name: store.schema(name).names for name in manifest.tables}, "."
    ).encode()


def _lines(manifest: Manifest, columns: Mapping[str, Sequence[str]], address: str) -> Iterator[str]:
    notes = dict(manifest.provenance)
    licence = notes.pop("licence", None)
    yield from ["---", "tags: [actstore, activations]", "viewer: false"]
    if isinstance(licence, str):  # the Hub refuses any but its identifiers in `license`
        is_usual = re.fullmatch(r"(?i)mit|cc0-1\.0|apache-2\.0|cc-by(-nc)?(-sa|-nd)?-4\.0", licence)
        yield f"license: {licence.lower() if is_usual else 'other'}"
    yield from ["---", "", f"# Activations for {manifest.rows:,} tokens", ""]
    yield "An actstore store: layers in Zarr, with a row for each row of the table `tokens`."
    if not manifest.finished:
        yield from ["", "**It is unfinished**: its writer stopped after these tokens."]
    if stale := ", ".join(map(_code, stale_names(manifest))):
        yield from ["", f"**Stale**, and NULL for appended tokens: {stale}."]
    yield from ["", f"Licence: {'none was given' if licence is None else _code(licence)}."]
    yield "The corpus and the model may have terms of their own."
    yield from _try_it(manifest, address)
    yield from _layers(manifest)
    rows = {name: sum(part.rows for part in parts) for name, parts in manifest.tables.items()}
    tables = [[name, f"{rows[name]:,}", ", ".join(map(_code, columns[name]))] for name in rows]
    yield from _table("Tables", ["table", "rows", "columns"], tables)
    if "original_token_id" in columns.get("tokens", []):
        yield from [
            "",
            "These are some of a store's tokens; `original_token_id` is their id there.",
        ]
    yield from _provenance(manifest, notes)


def _try_it(manifest: Manifest, address: str) -> Iterator[str]:
    query = "SELECT * FROM tokens LIMIT 5"
    if name := next((n for n, spec in manifest.layers.items() if not spec.is_attention), None):
        query = f'SELECT token_id, "{name}"[0] AS unit_0 FROM tokens ORDER BY 2 DESC LIMIT 5'
    store = shlex.quote(printable(address).replace("`", "%60"))
    yield from ["", "## A query to try", ""]
    if address == ".":
        yield from ["Run this in the store's folder, or write its URL for the dot.", ""]
    yield "```sh"
    yield from [f"actstore info {store}", f"actstore sql {store} {shlex.quote(query)}", "```"]


def _layers(manifest: Manifest) -> Iterator[str]:
    rows = [
        [
            _code(name),
            f"{spec.units:,}",
            _stored_as(spec),
            *(_code(spec.provenance.get(key, "")) for key in ("model", "revision")),
        ]
        for name, spec in manifest.layers.items()
    ]
    yield from _table("Layers", ["layer", "units", "stored as", "model", "revision"], rows)
    if any("original_units" in spec.provenance for spec in manifest.layers.values()):
        yield from [
            "",
            "Units count from 0 here. `original_units` below has their earlier numbers.",
        ]


def _stored_as(spec: LayerSpec) -> str:
    sparse = [f"sparse with {spec.nonzeros or 0:,} non-zeros"] if spec.kind == "sparse" else []
    sparse += ["attention between tokens, whose units are heads"] if spec.is_attention else []
    sparse += [f"rounded by {spec.error.rms:.2g} (root mean square)"] if spec.error.values else []
    return ", ".join([spec.dtype, *sparse, *([spec.compression] if spec.compression else [])])


def _provenance(manifest: Manifest, notes: dict[str, Any]) -> Iterator[str]:
    files, appends = [], [dict(note) for note in manifest.notes("appended")]
    for note in (notes, *appends):
        if isinstance(corpus := note.get("corpus"), dict) and _are_files(corpus.get("files")):
            files += [[_code(file["source"]), _code(file["sha256"])] for file in corpus["files"]]
            note["corpus"] = {key: value for key, value in corpus.items() if key != "files"}
    if appends:
        del notes["appended"]
    made = [([name], spec.provenance) for name, spec in manifest.layers.items()]
    alike: dict[str, list[str]] = {}
    for names, provenance in made + [(group.names, group.provenance) for group in manifest.columns]:
        alike.setdefault(json.dumps(provenance), []).extend(names)
    sections = [("Provenance of the store", notes)]
    sections += [(f"Provenance of append {n}", note) for n, note in enumerate(appends, 1)]
    sections += [
        (f"Provenance of {', '.join(map(_code, n))}", json.loads(p)) for p, n in alike.items()
    ]
    for title, facts in sections:
        rows = [[_code(key), _code(value)] for key, value in facts.items()]
        yield from _table(title, ["fact", "value"], rows)
    yield from _table("Corpus files", ["file", "SHA-256 of its text"], files)


def _are_files(files: Any) -> bool:
    return isinstance(files, list) and all(
        isinstance(file, dict) and {"source", "sha256"} <= file.keys() for file in files
    )


def _table(title: str, heads: list[str], rows: list[list[str]]) -> Iterator[str]:
    if rows:
        yield from ["", f"## {title}", ""]
        yield from (f"| {' | '.join(row)} |" for row in [heads, ["---"] * len(heads), *rows])


def _code(value: Any) -> str:
    """A span of code, in which no text is markup. The manifest has the whole of a long one."""
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    text = printable(text) + (" ..." if len(text) > 1000 else "")
    text = re.sub(r"(\\*)\|", r"\1\1\\|", text)  # even in code, a bar would end a table's cell
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    gap = " " if len(fence) > 1 else ""
    return f"{fence}{gap}{text}{gap}{fence}" if text else ""
