"""Appending a corpus to a store.

The new text becomes a store of its own in a folder inside, where each capture is repeated and can
be resumed. Its rows then follow the old ones in one commit.
"""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from actstore.common.arrays import Array
from actstore.common.errors import warn
from actstore.common.files import sync
from actstore.common.interrupts import uninterrupted
from actstore.common.progress import say
from actstore.ingest.corpus.corpus import Corpus, Earlier
from actstore.ingest.corpus.tables.layout import depth_columns
from actstore.ingest.corpus.tables.write import write_tables
from actstore.ingest.growth import checks
from actstore.ingest.growth.recipes import Continuation, check_options, recipes_of
from actstore.ingest.models.options import Options, Select
from actstore.ingest.pipeline import ingest
from actstore.store.copy.card import renew_card
from actstore.store.format.manifest import Manifest, as_json
from actstore.store.format.stale import remedy, stale_names
from actstore.store.format.validation import commit
from actstore.store.reader import Store
from actstore.store.tokens.numbering import corpora
from actstore.store.tokens.words import has_pieces
from actstore.store.write.concatenate import (
    base_schema,
    joint_schema,
    with_added,
    with_layers,
    with_tables,
)
from actstore.store.write.destination import committed
from actstore.store.write.extension import as_only_writer
from actstore.store.write.lock import MORE, remove_staged


def append_corpus(
    read: Callable[..., Corpus],
    out: Path,
    *,
    model: Any,
    options: Options,
    select: Select,
    extend: Callable[[Store], Store],
    view: str | None,
    where: str | None,
    progress: bool,
) -> None:
    """Add a corpus to the store at `out`, with new rows for each layer and column.

    `select` and `extend` run SQL. The second gives a draft's columns of SQL their new values.
    """
    store = Store(out)
    reading = checks.view_of(store, view)
    sources = [file["source"] for old in corpora(store.manifest) for file in old["files"]]
    corpus = read(follows=Earlier(sources, depth_columns(base_schema(store, "tokens"))))
    described = as_json({**corpus.provenance(), "where": where})
    if model is not None and _was_begun_with(store.manifest, described):
        given: dict[str, Any] = {"options": options, "select": select, "view": view, "where": where}
        ingest(lambda: corpus, out, model=model, overwrite=False, progress=progress, **given)
        return
    with as_only_writer(store) as store:
        checks.check_appendable(store)
        if not checks.is_new(store, described):
            staged = committed(store.root / MORE)
            if staged is None or corpora(staged) == [described]:  # it was killed at the very end
                remove_staged(store.root, MORE)
            return
        blocks, repeats, made = corpus.blocks(reading, where), None, Continuation()
        recipes = made.repeatable(recipes_of(store.manifest))
        if recipes or not has_pieces(store):  # or else they say how to cut the text into pieces
            check_options(store, recipes, options)
        has_saes = any("sae" in spec.provenance for spec in store.manifest.layers.values())
        if recipes or has_saes or has_pieces(store) or model is not None:
            from actstore.ingest.growth.repeat import Repeats

            repeats = Repeats(store, recipes, model, options, progress)
            blocks = repeats.rows_of(blocks)
        with _staging(store, described, progress) as (folder, provenance):
            if not committed(folder):
                write_tables(blocks, folder, provenance)
            checks.check_tables(store, more := Store(folder))
            depths = depth_columns(joint_schema(store, more, "tokens"))
            tables = functools.cache(lambda: with_tables(store, more, depths))

            def choose(condition: str) -> tuple[Store, Array]:
                draft = extend(with_added(store, Store(folder), tables(), made.columns))
                return draft, select(draft, condition)

            if repeats:
                repeats.run(folder, made, choose)
            more = Store(folder)
            draft = with_added(store, more, tables(), made.columns)
            draft = extend(with_layers(store, more, draft, made.layers, progress))
            _commit(store, made.noted_in(draft.manifest), described)
            gaps = checks.gaps(store, more)
    say(f"Appended {more.manifest.rows:,} tokens to {store.manifest.rows:,}.", progress)
    for message in (*gaps, *_stale(draft.manifest, made)):
        warn(message)


def _was_begun_with(manifest: Manifest, described: dict[str, Any]) -> bool:
    """Whether this very command made the store, and stopped before its capture was whole."""
    is_open = manifest.capture or not (manifest.layers or manifest.columns)
    return bool(is_open) and corpora(manifest) == [described]


@contextmanager
def _staging(
    store: Store, described: dict[str, Any], progress: bool
) -> Iterator[tuple[Path, dict[str, Any]]]:
    """The folder and the provenance for the store of the new rows.

    What an earlier attempt at this append has captured is still there, and outlives a failure.
    """
    manifest, folder = store.manifest, store.root / MORE
    ids = {name: spec.id for name, spec in manifest.layers.items()}
    state = [manifest.rows, ids, [[group.folder, group.names] for group in manifest.columns]]
    provenance = {"view": manifest.provenance["view"], "corpus": described, "after": state}
    earlier = committed(folder)
    if not (earlier and earlier.finished and provenance.items() <= earlier.provenance.items()):
        say(f"Removing what another append left in {folder}.", progress and _has_work(earlier))
        remove_staged(store.root, MORE)
    is_done = False
    try:
        yield folder, provenance
        is_done = True
    finally:
        if is_done or not _has_work(committed(folder)):
            with suppress(OSError):
                remove_staged(store.root, MORE)


def _has_work(staged: Manifest | None) -> bool:
    return bool(staged and (staged.capture or staged.layers or staged.columns))


def _commit(store: Store, draft: Manifest, described: dict[str, Any]) -> None:
    old = store.manifest
    note = {"corpus": described, "actstore": version("actstore"), "from": old.rows}
    provenance = old.provenance | {"appended": [*old.notes("appended"), note]}
    with uninterrupted():
        sync(store.root)
        commit(store.root, replace(draft, provenance=provenance))
        renew_card(store, Store(store.root))


def _stale(manifest: Manifest, made: Continuation) -> Iterator[str]:
    alike: dict[str, list[str]] = {}
    for name in stale_names(manifest):
        cause = f" ({made.causes[name]})" if name in made.causes else ""
        alike.setdefault(remedy(manifest, name) + cause, []).append(name)
    if lines := [f"{', '.join(names)}: {advice}" for advice, names in alike.items()]:
        yield "\n  ".join(
            ["These are stale, and NULL for the new tokens. To refresh each:", *lines]
        )
