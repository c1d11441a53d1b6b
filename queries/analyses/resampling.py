"""Groups of tokens that stay together, and confidence intervals from leaving them out."""

import hashlib
import itertools
from collections.abc import Callable, Iterable

import numpy as np
import pyarrow as pa
from scipy.special import ndtri, stdtrit

from actstore.common.arrays import Array
from actstore.common.errors import ActstoreError, warn
from actstore.queries.analyses.classes import classes
from actstore.queries.analyses.tally import Tally
from actstore.queries.data import Data
from actstore.queries.selection.shuffle import mix
from actstore.queries.selection.tokens import Block, Tokens
from actstore.queries.sql.parse.arguments import Expressions, named
from actstore.store.tokens.sentence_columns import shared_keys
from actstore.store.tokens.sentences import key_columns

FOLDS = 50
CONFIDENCE = 0.95
Z = float(ndtri((1 + CONFIDENCE) / 2))
SIGN_FLIPS = 1 << 15  # that a paired test tries at most

# The columns of `sentences` by which a store is known to hold such records.
PAIR_COLUMNS = {"field", "record_id"}
CONVERSATION_COLUMNS = {"role", "turn", "message_json"}

_HASHES = "hash", "group"


def group_keys(data: Data, group: Expressions) -> dict[tuple[str, str], str]:
    """The expressions that say which tokens belong together, to pass to `Data.select`."""
    keys = named(data.store, group, "group")
    if not keys and "sentence_id" not in key_columns(data.store):
        raise ActstoreError(
            "Tokens of one sentence are not independent, so this analysis keeps them together, "
            f"but {data.store.root} has no sentence_id. Name a column with --group (group= in "
            "Python); token_id treats each token as independent."
        )
    return {("group", name): sql for name, sql in (keys or _own_groups(data)).items()}


def _own_groups(data: Data) -> dict[str, str]:
    """The sentences of one record, or else of one conversation, or else each sentence."""
    keys = named(data.store, key_columns(data.store), "group")
    # The store of a result may have some of these columns in `tokens` too.
    names = {
        *map(str.lower, data.store.schema("sentences").names if shared_keys(data.store) else ())
    }
    if names >= CONVERSATION_COLUMNS and "document_id" in keys:
        keys["sentence_id"] = "(CASE WHEN turn IS NULL THEN sentence_id END)"
    if names >= PAIR_COLUMNS:  # a store that has grown may have other sentences too
        keys = {name: f"(CASE WHEN record_id IS NULL THEN {sql} END)" for name, sql in keys.items()}
        keys["record_id"] = "record_id"
    return keys


def hashed(keys: Iterable[pa.Array]) -> Array:
    """A uint64 hash of each token's keys, which is the same in every release."""
    mixed: Array = np.zeros(1, np.uint64)
    for column in keys:
        if pa.types.is_integer(column.type):
            bits = np.asarray(column.cast(pa.int64(), safe=False).fill_null(-1)).view(np.uint64)
        else:
            codes, labels = classes(column)
            texts = (str(label).encode() for label in [*labels.to_pylist(), ""])
            digests = b"".join(hashlib.blake2b(text, digest_size=8).digest() for text in texts)
            bits = np.frombuffer(digests, "<u8")[codes]
        mixed = mix(mixed ^ bits)
    return mixed


def group_hashes(block: Block) -> Array:
    """The hash of each token's `group_keys`. The block keeps it, as a further column."""
    if _HASHES not in block.values:
        is_key = (isinstance(name, tuple) and name[0] == "group" for name in block.values)
        keys = itertools.compress(block.values.values(), is_key)
        block.values[_HASHES] = pa.array(hashed(keys))
    return np.asarray(block.values[_HASHES])


def scrambled(keys: Array, seed: int = 0) -> Array:
    """A random uint64 that depends only on each whole number and the seed."""
    return mix(keys.astype(np.uint64) ^ mix(np.array([seed], np.uint64)))


def uniform(keys: Array, seed: int = 0) -> Array:
    """The same as a number in [0, 1)."""
    return (scrambled(keys, seed) >> 11) * 2.0**-53


def folds(hashes: Array) -> Array:
    return (hashes % FOLDS).astype(np.int64)


def folds_of(block: Block) -> Array:
    return folds(group_hashes(block))


def warn_if_cut(data: Data, tokens: Tokens, side: Callable[[Block], Array]) -> None:
    """`side` is 0 for a token that is used, 1 for one that is held out, and -1 for neither."""

    def marked(block: Block) -> Array:
        sides = side(block)
        return (group_hashes(block) << 1 | (sides > 0))[sides >= 0]

    cut, last = 0, np.empty(0, np.uint64)
    for values, _ in Tally(map(marked, tokens), data.resources):
        groups = np.append(last, values >> 1)
        cut, last = cut + int((groups[1:] == groups[:-1]).sum()), groups[-1:]
    if cut:
        warn(
            f"The split cuts through {cut:,} sentences or groups, so held-out tokens are not "
            "independent of the rest, and their scores may be too good. If that is meant, name "
            "what is kept together (group=, --group)."
        )


def leaving_out(sums: Array) -> Array:
    """From sums [fold, ...] to [1 + fold, ...]: the total, then the total without each fold."""
    total = sums.sum(axis=0, keepdims=True)
    return np.concatenate([total, total - sums])


def interval(estimates: Array, counts: Array) -> tuple[Array, Array]:
    """The jackknife interval, from estimates [1 + fold, ...] and token counts [fold, ...].

    It is NaN where fewer than two folds hold a token, or a statistic needs one fold to exist.
    """
    used = np.broadcast_to(counts > 0, estimates[1:].shape)
    count = used.sum(axis=0)
    with np.errstate(divide="ignore", invalid="ignore"):
        centre = np.sum(estimates[1:], axis=0, where=used) / count
        squares = np.sum((estimates[1:] - centre) ** 2, axis=0, where=used)
        quantiles = stdtrit(np.arange(FOLDS + 1.0) - 1, (1 + CONFIDENCE) / 2)
        margin = quantiles[count] * np.sqrt(squares * (count - 1) / count)
    return estimates[0] - margin, estimates[0] + margin


def score_interval(
    estimate: float, variance: Callable[[Array], Array], margin: float, group_size: float
) -> Array:
    """The true values from 0 to 1 that lie near enough to `estimate` by their own `variance`.

    For a share of independent tokens that is Wilson's interval. It is widened by as much as the
    jackknife's `margin` exceeds theirs (Korn and Graubard 1998). At 0 or 1 the jackknife sees
    nothing, and a group counts as one token.
    """
    inner, outer = np.full(2, estimate), np.array([0.0, 1.0])
    own = variance(inner)[0]
    bound = max(margin**2 / own, Z**2) if 1e-12 < estimate < 1 - 1e-12 else Z**2 * group_size
    for _ in range(40):
        middle = (inner + outer) / 2
        is_near = (middle - estimate) ** 2 <= bound * variance(middle)
        inner, outer = np.where(is_near, middle, inner), np.where(is_near, outer, middle)
    return outer


def sign_flip_p(differences: Array, counts: Array) -> float:
    """The two-sided p of a paired difference [1 + fold], from giving each fold either sign.

    What a fold adds is its jackknife pseudo-value: for accuracy, its difference in hits.
    """
    n = counts.sum()
    terms = (n * differences[0] - (n - counts) * differences[1:])[counts > 0]
    if len(terms) < 2 or np.isnan(terms).any():
        return np.nan
    terms = terms[np.abs(terms) > 1e-12 * n]
    if 1 << len(terms) <= SIGN_FLIPS:
        flips = np.arange(1 << len(terms), dtype=np.uint64)
    else:  # the first flips nothing, so p is never 0
        flips = np.append(np.uint64(0), scrambled(np.arange(1, SIGN_FLIPS)))
    signs = 1.0 - 2 * (flips[:, None] >> np.arange(len(terms), dtype=np.uint64) & 1)
    return float((np.abs(signs @ terms) >= abs(terms.sum()) - 1e-12 * n).mean())
