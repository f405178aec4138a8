"""What `info` finds, as text for people. The names are those of the JSON."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from streampca.text import printable, text_table

Facts = Mapping[str, Any]


def as_text(facts: Facts) -> str:
    return text_table(list(_rows(facts)))


def _rows(facts: Facts) -> Iterator[tuple[str, str]]:
    for name, value in facts.items():
        for number, line in enumerate(_lines(name, value)):
            yield "" if number else name, line


def _lines(name: str, value: Any) -> list[str]:
    if name == "arrays":
        return _arrays(value).splitlines()
    if name == "inputs":
        return list(map(_inline, value))
    return (as_text(value) if isinstance(value, Mapping) else _inline(value)).splitlines()


def _arrays(arrays: Sequence[Facts]) -> str:
    datasets = {array["dataset"] for array in arrays} - {None}
    label = "dataset" if len(datasets) == len(arrays) else "name"  # a name repeats the path
    names = (label, "shape", "dtype", "axes", "time", "chunks")
    columns = [[name, *(_inline(array[name]) for array in arrays)] for name in names]
    return text_table(list(zip(*(column for column in columns if any(column[1:])), strict=True)))


def _inline(value: Any) -> str:
    if isinstance(value, list) and any(item is not None for item in value):
        return f"({', '.join(_inline(item) or 'unnamed' for item in value)})"
    return "" if value is None or isinstance(value, list) else printable(str(value))
