"""The descriptions of arguments that several public functions share, written once."""

import re
from collections.abc import Callable
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])

COMMON = """\
layer: The name of one layer, such as `"block3"`.
layers: Names of layers or globs such as `"block*"`, in a list or separated by commas.
units: The units to use, as a number, a list or a slice. By default all of them. They are
    taken in ascending order, each once.
where: An SQL condition over `tokens`, such as `"pos = 'NN'"` or `"c[3] > 0"`. Only the
    tokens that match it are used.
target: An SQL expression over `tokens`, such as `"depth"` or `"pos = 'NN'"`. It is
    evaluated before `where`.
by: An SQL expression over `tokens` to group by, or a list of them. `AS name` names its
    column. It is evaluated before `where`.
width: How many words the column `context` shows on each side of the token.
dtype: How values are [stored on disk](writing.md#storing-less): `"float32"`, `"float16"`,
    `"bfloat16"` or `"int8"`.
provenance: A dict of JSON values that records where the data came from.
storage_options: Options for the file system of [a URL](sharing.md#opening-a-url), such as
    `{"anon": True}`.
progress: Whether to show progress bars and notes on standard error.
"""

CORPUS_OPTIONS = """\
format: The [file format](corpora.md#files), such as `"conllu"`, `"brackets"`, `"jsonl"` or
    `"text"`. By default it is detected.
field: The field of [a record](records.md) that holds its text or its tokens. If you name
    several fields, each becomes a sentence.
word: The column that holds the words, in a table with
    [a word in each row](records.md#a-word-in-each-row).
sentence: The column or columns whose values are the same in all rows of a sentence.
document: The column or columns whose values are the same in all rows of a document.
order: The column or columns by which the rows of a sentence are sorted.
columns: Names for the columns of [a column file](treebanks.md#column-files), or of a CSV
    file without a header.
pretokenized: Split [plain text](corpora.md#plain-text), or a record's text, into words at
    spaces only.
paragraphs: Join the lines of wrapped prose, and split each paragraph into sentences.
where: An SQL condition that [chooses the sentences](corpora.md#choosing-sentences) to
    keep, such as `"length < 50"`.
skip_bad: Leave out malformed sentences. By default they are listed in an error.
encoding: The encoding of the files, such as `"cp1250"`, if it is neither Unicode nor
    Windows-1252.
"""

_SHARED = {entry.partition(":")[0]: entry for entry in re.split(r"\n(?! )", COMMON.strip())}
_SHARED["corpus_options"] = CORPUS_OPTIONS.strip()
_PLACEHOLDER = re.compile(r"(?m)^( +)\{(\w+)\}$")


def shared_arguments(function: Function) -> Function:
    """Replace each line such as `{where}` in a docstring with that argument's description."""
    if function.__doc__:  # python -OO leaves docstrings out
        function.__doc__ = _PLACEHOLDER.sub(
            lambda line: line[1] + _SHARED[line[2]].replace("\n", "\n" + line[1]), function.__doc__
        )
    return function
