"""Whether a corpus can follow those that a store holds."""

from collections.abc import Iterator
from typing import Any

from actstore.common.errors import ActstoreError, warn
from actstore.ingest.corpus.sentence import MESSAGE_COLUMNS
from actstore.ingest.corpus.tables.layout import depth_columns
from actstore.ingest.corpus.tables.views import View, get_view
from actstore.store.format.manifest import TableName
from actstore.store.reader import Store
from actstore.store.tokens.numbering import corpora
from actstore.store.write.concatenate import base_schema, joint_schema


def view_of(store: Store, asked: str | None) -> View:
    if not corpora(store.manifest):
        raise ActstoreError(
            f"{store.root} was not made from a corpus, so none can be appended. Add rows to it "
            "with actstore.create(path, append=True)."
        )
    view = get_view(store.manifest.provenance["view"])
    if asked is not None and get_view(asked).name != view.name:
        raise ActstoreError(
            f"{store.root} has the {view.name!r} view, so text in the {asked!r} view cannot be "
            "appended. Leave --view out, or make another store."
        )
    return view


def check_appendable(store: Store) -> None:
    manifest = store.manifest
    if manifest.capture:
        names = ", ".join(manifest.unfinished)
        cause = f"has an unfinished capture of {names}. Run it again to finish it, or drop it"
    elif not manifest.finished:
        cause = "is unfinished. Finish it with actstore.create(path, append=True)"
    elif compressed := [name for name, spec in manifest.layers.items() if spec.compression]:
        cause = f"has {compressed[0]} compressed. Append to a copy, which `actstore copy` makes"
    else:
        return
    raise ActstoreError(f"Nothing was appended, since {store.root} {cause}.")


def is_new(store: Store, described: dict[str, Any]) -> bool:
    """Whether the store lacks this corpus. It is an error if it has some of it.

    A file is known by its text. Another field of it is new, and so is another choice of its
    sentences, unless one of the two is the whole.
    """
    files = {file["sha256"]: file["source"] for file in described["files"]}
    held, where = set(), described["where"]
    for old in corpora(store.manifest):
        shared = files.keys() & {file["sha256"] for file in old["files"]}
        if not shared or old.get("field") != described.get("field"):
            continue
        if where == old.get("where"):
            held |= shared
        elif None in (where, old.get("where")):
            some = f"those with {old['where']}" if old.get("where") else "all"
            raise ActstoreError(
                f"Of the sentences of {files[min(shared)]}, {store.root} already holds {some}. "
                "Append only others, which --where can choose."
            )
    if held == files.keys():
        warn(f"{store.root} already holds this corpus, so nothing was appended.")
    elif held:
        first = next(source for sha256, source in files.items() if sha256 in held)
        raise ActstoreError(
            f"{store.root} already holds {len(held):,} of these {len(files):,} files, such as "
            f"{first}. Name only the new ones."
        )
    return not held


def check_tables(store: Store, more: Store) -> None:
    """Refuse new rows that are of another kind or type than the store's, or repeat them."""
    chats = [{*MESSAGE_COLUMNS} <= _columns(one, "sentences") for one in (store, more)]
    if chats[0] != chats[1]:
        ours, theirs = ("conversations" if is_chat else "plain sentences" for is_chat in chats)
        raise ActstoreError(
            f"{store.root} holds {ours}, and the new corpus has {theirs}. A model reads the two "
            "in different ways, so keep them in separate stores."
        )
    old, new = (corpora(one.manifest)[0].get("format") for one in (store, more))
    unshared = _columns(store, "tokens") ^ _columns(more, "tokens")
    if old != new and unshared:
        raise ActstoreError(
            f"{store.root} was read as {old} and the new corpus as {new}, and only one of them has "
            f"the columns {', '.join(sorted(unshared))}. Give text with the same annotation, or "
            "make another store."
        )
    for table in more.manifest.tables:
        joint_schema(store, more, table)
    _refuse_grown_files(store, more)


def _refuse_grown_files(store: Store, more: Store) -> None:
    """Refuse a file that begins with all that the store has under its name, and then goes on."""
    old, new = (
        {file["source"] for corpus in corpora(one.manifest) for file in corpus["files"]}
        for one in (store, more)
    )
    if not (shared := old & new):
        return
    stored = {source: (n, checksum) for source, n, checksum in _running_sums(store, shared)}
    repeated = set()
    for source, count, checksum in _running_sums(more, {*stored}):
        if source in repeated:
            raise ActstoreError(
                f"The first {count - 1:,} sentences of {source} are those that {store.root} "
                "already has from it. Append only what follows them."
            )
        if stored[source] == (count, checksum):
            repeated.add(source)


def _running_sums(store: Store, sources: set[str]) -> Iterator[tuple[str, int, int]]:
    """At each sentence of these files, how many its file has had, and a hash of their texts."""
    sums = dict.fromkeys(sources, (0, 0))
    for batch in store.batches("sentences", ["source", "text"]):
        for source, text in zip(*batch.to_pydict().values(), strict=True):
            if source in sums:
                count, checksum = sums[source]
                sums[source] = count + 1, hash((checksum, text))
                yield source, *sums[source]


def gaps(store: Store, more: Store) -> list[str]:
    """Say which columns, and which kinds of span, only one of the two has."""
    found = []
    for table in ("tokens", "sentences"):
        ours, theirs = _columns(store, table), _columns(more, table)
        for rows, names in (("new", ours - theirs), ("old", theirs - ours)):
            if names:
                found.append(f"The {rows} {table} have no {', '.join(sorted(names))}: NULL there.")
    if kinds := _span_kinds(store) - _span_kinds(more):
        found.append(f"The new sentences have no spans of the kind {', '.join(sorted(kinds))}.")
    return found


def _columns(store: Store, table: TableName) -> set[str]:
    """Those of the corpus, apart from the depths, which are 0 where a label does not occur."""
    schema = base_schema(store, table)
    return {*schema.names} - {*depth_columns(schema), "original_token_id", "original_head"}


def _span_kinds(store: Store) -> set[str]:
    has_kinds = "kind" in base_schema(store, "spans").names
    batches = store.batches("spans", ["kind"]) if has_kinds else ()
    return {kind for batch in batches for kind in batch[0].drop_null().unique().to_pylist()}
