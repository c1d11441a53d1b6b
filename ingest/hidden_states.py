"""Importing a safetensors file for each request, as vLLM's extraction of hidden states saves."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from safetensors import SafetensorError, safe_open

from actstore.common.arrays import Array
from actstore.common.disk import write_errors
from actstore.common.errors import ActstoreError, warn
from actstore.common.mismatches import MAX_LISTED
from actstore.common.progress import progress_bar
from actstore.ingest.corpus.splits import hashed_split
from actstore.store.format.names import check_token_names
from actstore.store.layers.activations import CHUNK_VALUES
from actstore.store.write.destination import Destination, check_destination
from actstore.store.write.writer import Writer

STATES, IDS = "hidden_states", "token_ids"
_FLOATS = ("BF16", "F16", "F32", "F64")
_INTEGERS = ("I16", "I32", "I64", "U16", "U32")

# From a request's ids to its text, and its tokens' columns `word` and `piece`.
Speller = Callable[[Array], tuple[str | None, dict[str, Any]]]


class Request(NamedTuple):
    """What a file's header says of its hidden states."""

    path: Path
    tokens: int
    layers: int
    units: int
    dtype: str
    largest_id: int


def import_requests(
    source: Path,
    out: Path,
    layers: str | Sequence[str | int] | None,
    tokenizer: Any,
    dtype: str,
    overwrite: bool,
    progress: bool,
) -> None:
    """Write a store in one commit, with a sentence for each file. All are checked first."""
    with write_errors(out):
        check_destination(out, overwrite)
    requests = _requests(source)
    first, rows = requests[0], sum(request.tokens for request in requests)
    names, (spell, known) = _names(layers, first), _speller(tokenizer, requests)
    known |= {"source": _text(source.name), "files": len(requests), "dtype": first.dtype}
    with write_errors(out):
        destination = Destination(out, overwrite)
        writer = Writer(destination, dtype, {"imported": known}, whole=True)
    try:
        with progress_bar("Importing", rows, progress) as advance:
            missing = []
            for number, request in enumerate(requests):
                if _write(writer, number, request, names, spell):
                    missing.append(request.path.name)
                advance(request.tokens)
        writer.close()
    finally:
        writer.discard()
    if missing:
        warn(f"NaN is stored as NULL. {len(missing):,} files have some, such as {missing[0]}.")


def _requests(source: Path) -> list[Request]:
    """The files, in the order of the numbers in their names. Any that is unfit is an error."""
    if not source.exists():
        raise ActstoreError(f"{source} does not exist. Check the path.")
    paths = sorted(source.glob("[!.]*.safetensors"), key=_order) if source.is_dir() else [source]
    if not paths:
        raise ActstoreError(
            f"{source} holds no .safetensors file. Name the folder that vLLM was given as "
            "shared_storage_path."
        )
    requests: list[Request] = []
    faults = []
    for path in paths:
        try:
            request = _header(path)
            if requests and request[2:4] != (first := requests[0])[2:4]:
                raise ValueError(
                    f"it has {request.layers} layers of {request.units:,} units, and "
                    f"{first.path.name} has {first.layers} of {first.units:,}, so they are from "
                    "different runs"
                )
            requests.append(request)
        except ValueError as fault:
            faults.append(f"{path.name}: {fault}")
    if faults:
        more = [f"and {len(faults) - MAX_LISTED:,} more"] if len(faults) > MAX_LISTED else []
        heading = f"Cannot import {len(faults):,} of the {len(paths):,} files in {source}:"
        raise ActstoreError(
            "\n  ".join([heading, *faults[:MAX_LISTED], *more])
            + f"\nEach needs {STATES} [token, layer, unit] and {IDS} [token]. Save them again, or "
            "move them out of the folder."
        )
    return requests


def _order(path: Path) -> tuple[list[Any], str]:
    parts = re.split(r"([0-9]+)", path.stem)
    return [int(part) if place % 2 else part for place, part in enumerate(parts)], path.name


@contextmanager
def _opened(path: Path, framework: str = "np") -> Iterator[Any]:
    try:
        with safe_open(path, framework) as file:
            yield file
    except SafetensorError as error:
        raise ValueError(
            f"it is cut short, still being written, or no safetensors ({error})"
        ) from None
    except OSError as error:
        raise ValueError(f"it cannot be read ({error})") from None


def _header(path: Path) -> Request:
    with _opened(path) as file:
        if missing := [name for name in (STATES, IDS) if name not in file.keys()]:  # noqa: SIM118
            has = ", ".join(file.keys()[:4]) or "no tensors"
            raise ValueError(f"it lacks {' and '.join(missing)} (it has {has})")
        states, ids = file.get_slice(STATES), file.get_slice(IDS)
        shape, counted = states.get_shape(), ids.get_shape()
        if len(shape) != 3 or counted != shape[:1]:
            raise ValueError(f"{STATES} has the shape {shape}, and {IDS} {counted}")
        if 0 in shape:
            raise ValueError(f"{STATES} is empty, with the shape {shape}")
        if states.get_dtype() not in _FLOATS:
            raise ValueError(
                f"{STATES} is {states.get_dtype()}, and not one of {', '.join(_FLOATS)}"
            )
        if ids.get_dtype() not in _INTEGERS or (values := file.get_tensor(IDS)).min() < 0:
            raise ValueError(f"{IDS} must be whole numbers from 0, without padding")
        return Request(path, shape[0], shape[1], shape[2], states.get_dtype(), int(values.max()))


def _names(layers: str | Sequence[str | int] | None, first: Request) -> list[str]:
    """A name for each layer. To vLLM, 0 is the embedding and N the output of block N - 1."""
    if layers is None:
        return [f"hidden{number}" for number in range(first.layers)]
    listed = layers.split(",") if isinstance(layers, str) else np.ravel(layers).tolist()
    names = [str(name).strip() for name in listed]
    if len(names) != first.layers:
        raise ActstoreError(
            f"--layers names {len(names)} layers, and {first.path} has {first.layers}. Give a "
            "name, or vLLM's id, for each."
        )
    if all(map(str.isdecimal, names)):
        ids = [*map(int, names)]
        if ids != sorted(set(ids)):
            raise ActstoreError(
                "vLLM saves its layers in ascending order, however they were listed. Give their "
                f"ids so: {','.join(map(str, sorted(set(ids))))}."
            )
        names = [f"block{id - 1}" if id else "embed" for id in ids]
    check_token_names([], names)
    return names


def _speller(tokenizer: Any, requests: list[Request]) -> tuple[Speller, dict[str, Any]]:
    """How to spell ids, and what provenance is to say of that."""
    if tokenizer is None:
        return lambda ids: (None, {}), {}
    from actstore.ingest.models.options import Options
    from actstore.ingest.models.tokenisers import TextTokeniser, make_tokeniser

    if not isinstance(tokeniser := make_tokeniser(tokenizer, Options()), TextTokeniser):
        raise ActstoreError("`tokenizer` must be a Hugging Face tokenizer, its name or its folder.")
    name, widest = tokeniser.tokenizer.name_or_path, max(requests, key=lambda r: r.largest_id)
    if widest.largest_id >= tokeniser.size:
        raise ActstoreError(
            f"{widest.path} has the token id {widest.largest_id:,}, and the tokenizer has only "
            f"{tokeniser.size:,} pieces. Give the tokenizer of the model that made the files."
        )
    words: dict[int, str] = {}

    def spell(ids: Array) -> tuple[str, dict[str, Any]]:
        new = np.array([*{*ids.tolist()} - words.keys()], np.int64)
        texts = (text.strip(" ") or text for text in tokeniser.texts(new))
        words.update(zip(new.tolist(), texts, strict=True))
        text = tokeniser.tokenizer.backend_tokenizer.decode(ids.tolist(), False)
        return text, {"word": [words[id] for id in ids.tolist()], "piece": tokeniser.spell(ids)}

    return spell, {"tokenizer": Path(name).name if Path(name).is_dir() else name}


def _write(writer: Writer, number: int, request: Request, names: list[str], spell: Speller) -> bool:
    """Append a file, a few megabytes at a time. Say whether it has any NaN."""
    first, has_nan = writer.rows, False
    is_bfloat16 = request.dtype == "BF16"  # which NumPy lacks, and float32 holds exactly
    step = max(CHUNK_VALUES // request.units // request.layers, 1)
    try:
        with _opened(request.path, "pt" if is_bfloat16 else "np") as file:
            ids = np.asarray(file.get_tensor(IDS)).astype(np.int64)
            text, spelled = spell(ids)
            keys: dict[str, Any] = {"document_id": number, "sentence_id": number}
            keys |= {"split": hashed_split([*map(str, ids.tolist())])}
            columns: dict[str, Any] = {name: [value] * len(ids) for name, value in keys.items()}
            columns |= {"position": np.arange(len(ids)), **spelled, "piece_id": ids}
            for start in range(0, len(ids), step):
                rows = slice(start, min(start + step, len(ids)))
                values = file.get_slice(STATES)[rows]
                values = values.float().numpy() if is_bfloat16 else values
                has_nan |= bool(np.isnan(values).any())
                tokens = {name: column[rows] for name, column in columns.items()}
                writer.append(tokens, dict(zip(names, values.swapaxes(0, 1), strict=True)))
    except (ValueError, ActstoreError) as error:
        raise ActstoreError(
            f"Cannot import {request.path}, whose first token would be {first:,}: {error}"
        ) from None
    sentence = {"sentence_id": number, **keys, **({} if text is None else {"text": text})}
    sentence |= {"request": _text(request.path.stem)}
    sentence |= {"first_token": first, "last_token": writer.rows - 1}
    writer.append(sentences={name: [value] for name, value in sentence.items()})
    return has_nan


def _text(name: str) -> str:
    return os.fsencode(name).decode(errors="replace")
