"""What `info` finds, as text for people. The names are those of the JSON."""

from collections.abc import Iterator, Mapping
from typing import Any

from streampca.cli.terminal import printable


def as_text(facts: Mapping[str, Any]) -> str:
    return "\n".join(map(printable, _lines(facts)))


def _lines(facts: Mapping[str, Any]) -> Iterator[str]:
    known = {name: value for name, value in facts.items() if value not in (None, [], {})}
    width = max(map(len, known), default=0) + 2
    for name, value in known.items():
        for number, line in enumerate(_spread(name, value)):
            yield f"{'' if number else name:{width}}{line}".rstrip()


def _spread(name: str, value: Any) -> Iterator[str]:
    if isinstance(value, Mapping):
        yield from _lines(value)
    elif name in ("arrays", "inputs"):
        for number, item in enumerate(value):
            if number and isinstance(item, Mapping):
                yield ""
            yield from _spread("", item)
    else:
        yield _inline(value)


def _inline(value: Any) -> str:
    if isinstance(value, list):
        return f"({', '.join(map(_inline, value))})"
    return "unnamed" if value is None else str(value)
