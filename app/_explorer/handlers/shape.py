"""What a handler is given: the question, and a store with whatever columns it happens to have."""

import re
from collections.abc import Sequence

import actstore
from actstore.queries.selection.selection import Selection
from actstore.store.format.names import SENTENCE_KEYS

NUMBER = re.compile(r"u?int|float|halffloat|double|decimal")
# Names that are known to be no keywords, and so are easier to read without quotes.
BARE = re.compile(
    r"\w+_\w+|[a-z]|[a-z]+\d+|word|symbol|x?pos|depth|phrase|nesting|split|kind|label|lemma|feats"
    r"|deprel|head|misc|layer|unit|value|density|mean|std"
)
KEYWORDS = re.compile(r"(current|pivot|session|try)_\w+")


class Asked(dict[str, str]):
    """The page's fields. One that is missing is empty."""

    controls: Sequence[str] = ()  # the field `control`, cut at its semicolons

    def __missing__(self, name: str) -> str:
        return ""

    def given(self, name: str) -> str | None:
        return self[name].strip() or None

    def number(self, name: str) -> int:
        if not re.fullmatch(r"[0-9]{0,15}", text := self[name].strip()):
            raise actstore.ActstoreError(f"The {name} is {text!r:.80}. Give a whole number from 0.")
        return int(text or 0)


class Shape:
    def __init__(self, dataset: "actstore.Dataset") -> None:
        self.dataset, self.info = dataset, dataset.info()
        self.tokens: int = self.info["tables"]["tokens"]["rows"]
        self.layers = {name: layer["units"] for name, layer in self.info["layers"].items()}
        self.sparse = [name for name, layer in self.info["layers"].items() if layer["sparse"]]
        self.keys = self.having(*SENTENCE_KEYS) if self.having("sentence_id") else []

    def columns(self, table: str = "tokens") -> dict[str, str]:
        return self.info["tables"].get(table, {}).get("columns", {})

    def named(self) -> dict[str, str]:
        """The types of the columns that a token can name: its own, and then its sentence's."""
        taken = {name.lower() for name in (*self.columns(), *self.layers)}
        is_joined = self.keys and self.having("sentence_id", table="sentences")
        theirs = self.columns("sentences") if is_joined else {}
        return self.columns() | {name: theirs[name] for name in theirs if name.lower() not in taken}

    def has_rows(self, table: str, *columns: str) -> bool:
        """Whether this table has these columns, and is not empty."""
        rows = self.info["tables"].get(table, {}).get("rows", 0)
        return rows > 0 and len(self.having(*columns, table=table)) == len(columns)

    def has_dependencies(self) -> bool:
        types = {name.lower(): type for name, type in self.columns().items()}
        return types.get("head", "").startswith(("int", "uint"))

    def having(self, *names: str, table: str = "tokens") -> list[str]:
        """Those of these columns that exist. SQL ignores case."""
        return [name for name in names if name in map(str.lower, self.columns(table))]

    def items(self, *names: str, table: str = "tokens") -> list[str]:
        """Like `having`, as items of a SELECT whose answer spells them as they are given here."""
        present = self.having(*names, table=table)
        return [name if name in self.columns(table) else f"{name} AS {name}" for name in present]

    def numbers(self) -> list[str]:
        return [name for name, type in self.named().items() if NUMBER.match(type)]

    def text(self) -> str | None:
        """SQL for what to show for each token."""
        names = self.having("word", "symbol")
        return "coalesce(word, symbol)" if len(names) == 2 else next(iter(names), None)

    def word(self) -> str:
        """`text` as an item of a SELECT. Tokens without a text are shown by their ids."""
        text = self.text() or "token_id"
        return self.items(text)[0] if text == "word" else f"{text} AS word"

    def unit(self, layer: str, unit: int) -> str:
        if layer not in self.layers:
            choices = f"Choose from: {', '.join(self.layers)}." if self.layers else "There is none."
            raise actstore.ActstoreError(f"Unknown layer {layer!r:.80}. {choices}")
        if unit >= self.layers[layer]:
            raise actstore.ActstoreError(
                f"{layer} has no unit {unit}. Choose one from 0 to {self.layers[layer] - 1}."
            )
        return f"{quoted(layer)}[{unit}]"

    def listed_units(self, listed: str) -> dict[str, tuple[str, int]]:
        """The layer and the number of each unit of a list such as "c[3], u[17]"."""
        found = {}
        for name in filter(None, map(str.strip, listed.split(","))):
            if not (match := re.fullmatch(r"(\w+)\[([0-9]{1,9})\]", name)):
                raise actstore.ActstoreError(
                    f"{name!r:.80} is no unit. Name each by its layer and number, as in c[17]."
                )
            found[name] = match[1], int(match[2])
        return found

    def expression(self, text: str) -> str:
        """SQL for what the user typed. As in the analyses, a column's name needs no quotes."""
        return quoted(text) if text in self.named() else f"({text})"

    def condition(self, *conditions: str | None) -> str:
        """SQL for all these conditions at once."""
        return " AND ".join(map(self.expression, filter(None, conditions)))

    def selection(self, *conditions: str | None) -> str:
        """What follows FROM, for the tokens that fit all these conditions."""
        return Selection(self.condition(*conditions)).tokens()


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def quoted(name: str) -> str:
    is_bare = BARE.fullmatch(name) and name.isidentifier() and not KEYWORDS.match(name.lower())
    return name if is_bare else '"' + name.replace('"', '""') + '"'
