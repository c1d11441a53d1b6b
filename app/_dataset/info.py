"""What a store holds, from its metadata alone."""

import textwrap
from typing import Any

import pyarrow as pa
from msgspec.structs import asdict

from actstore import _display
from actstore.common.errors import inert
from actstore.store.format.stale import remedy, stale_names
from actstore.store.reader import Store


def describe(store: Store) -> dict[str, Any]:
    manifest = store.manifest
    return {
        "path": str(store.root),
        "format_version": manifest.version,
        "finished": manifest.finished,
        "tables": {
            name: {
                "rows": sum(part.rows for part in parts),
                "columns": {field.name: str(field.type) for field in store.schema(name)},
            }
            for name, parts in manifest.tables.items()
        },
        "layers": {
            name: {
                "units": layer.spec.units,
                "dtype": layer.spec.dtype,
                "rounding": asdict(layer.spec.error) if layer.spec.error.values else None,
                "sparse": layer.is_sparse,
                "tokens": layer.stored.spec.rows,
                "nonzeros": layer.spec.nonzeros,
                "bytes": layer.nbytes,
                "provenance": layer.spec.provenance,
                "unit_columns": [name for group in layer.spec.unit_groups for name in group.names],
            }
            for name, layer in store.layers.items()
        },
        "attention": {
            name: {
                "name": layer.name,
                "heads": layer.spec.units,
                "dtype": layer.spec.dtype,
                "tokens": layer.stored.spec.rows,
                "pairs": layer.spec.nonzeros,
                "bytes": layer.nbytes,
                "provenance": layer.spec.provenance,
            }
            for name, layer in store.attention.items()
        },
        "stale": {name: remedy(manifest, name) for name in stale_names(manifest)},
        "unfinished": manifest.capture
        and {
            "names": manifest.unfinished,
            "rows_done": manifest.capture.done(manifest.rows),
            "provenance": manifest.capture.provenance,
        },
        "provenance": manifest.provenance,
    }


def _attention_row(block: dict[str, Any]) -> dict[str, Any]:
    known = {"attention": block["name"]} | {key: block[key] for key in ("heads", "pairs", "dtype")}
    model = str(block["provenance"].get("model", ""))
    return known | {"MB": round(block["bytes"] / 1e6, 1), "model": model}


def format_info(info: dict[str, Any]) -> str:
    notes = [f"{info['provenance']['view']} view"] if "view" in info["provenance"] else []
    notes += [] if info["finished"] else ["UNFINISHED"]
    lines = [inert(info["path"] + (f" ({', '.join(notes)})" if notes else "")), ""]
    for name, table in info["tables"].items():
        heading = f"{name:<10}{table['rows']:>11,} rows  "
        columns = inert(", ".join(table["columns"]))
        lines.append(
            textwrap.fill(columns, 100, initial_indent=heading, subsequent_indent=" " * 28)
        )
    layers = [
        {
            "layer": name,
            "units": layer["units"],
            "dtype": f"sparse {layer['dtype']}" if layer["sparse"] else layer["dtype"],
            "MB": round(layer["bytes"] / 1e6, 1),
            "model": str(layer["provenance"].get("model", "")),
        }
        for name, layer in info["layers"].items()
    ]
    if any(layer["tokens"] < info["tables"]["tokens"]["rows"] for layer in info["layers"].values()):
        counts = (layer["tokens"] for layer in info["layers"].values())
        layers = [
            {"layer": row["layer"], "tokens": n} | row
            for row, n in zip(layers, counts, strict=True)
        ]
    if any(layer["rounding"] for layer in info["layers"].values()):
        for row, layer in zip(layers, info["layers"].values(), strict=True):
            error = layer["rounding"] and "{rms:.2g}, at most {largest:.2g}"
            row["rms error"] = error.format(**layer["rounding"]) if error else ""
    table = _display.as_text(pa.Table.from_pylist(layers), max_rows=len(layers))
    if layers or not info["attention"]:
        lines += ["", table if layers else "no layers"]
    if blocks := [_attention_row(block) for block in info["attention"].values()]:
        lines += ["", _display.as_text(pa.Table.from_pylist(blocks), max_rows=len(blocks))]
    for name, advice in info["stale"].items():
        note = f"STALE: {name} is NULL for appended tokens. To refresh it, {advice}."
        lines += ["", textwrap.fill(inert(note), 100)]
    if begun := info["unfinished"]:
        note = (
            f"UNFINISHED: {', '.join(begun['names'])}, from {begun['provenance'].get('model')}, "
            f"with {begun['rows_done']:,} of {info['tables']['tokens']['rows']:,} tokens done. If "
            "that capture is not running, run it again to finish it, or drop it."
        )
        lines += ["", textwrap.fill(inert(note), 100)]
    return "\n".join(lines)
