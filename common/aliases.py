"""The types of arguments that all folders share. Importing them costs nothing."""

from collections.abc import Callable, Iterable, Mapping, Sequence

Advance = Callable[[float], None]  # of a progress bar, by what has just been done
Names = str | Sequence[str]
UnitNumbers = int | slice | Iterable[int] | None
UnitsArgument = UnitNumbers | Mapping[str, UnitNumbers]  # for every layer, or by layer
