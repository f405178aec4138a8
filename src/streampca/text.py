"""Text for people: small tables, counts, and names that are safe to show."""

import html
from collections.abc import Sequence

Rows = Sequence[Sequence[str]]


def text_table(rows: Rows, *, right: bool = False) -> str:
    """Lay out rows in columns, aligned to the left unless `right`."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    align = str.rjust if right else str.ljust
    return "\n".join("  ".join(map(align, row, widths)).rstrip() for row in rows)


def html_table(rows: Rows) -> str:
    cells = ("".join(f'<td style="text-align: left">{html.escape(cell)}</td>' for cell in row) for row in rows)
    return f"<table>{''.join(f'<tr>{row}</tr>' for row in cells)}</table>"


def counted(count: float, noun: str, plural: str = "") -> str:
    """A number and its noun, such as `1 pass` or `1,200 samples`."""
    return f"{count:,.10g} {noun if count == 1 else plural or noun + 's'}"


def printable(text: object) -> str:
    """Escape control characters, and the surrogates of an undecodable file name, as in `\\x1b`."""
    return "".join(letter if letter.isprintable() else escaped(letter) for letter in str(text))


def escaped(letter: str) -> str:
    """A character as Python would escape it in a string."""
    return letter.encode("unicode_escape").decode()
