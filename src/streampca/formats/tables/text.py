"""Small text tables of numbers, such as confounds."""

import csv
import math
import re

import numpy as np
from numpy.typing import NDArray

from streampca.errors import DataError
from streampca.formats.files import explained

_MISSING = {"", "n/a", "na", "nan", "#n/a"}
_COMMENT = re.compile(r"\s*#(?!N/A|[A-Z/0]+[!?])")  # not a spreadsheet's #DIV/0!
_DECIMAL_COMMA = re.compile(r"-?\d+,\d+")

Rows = dict[int, list[str]]
"""The cells of each line that has any, by line number."""


def read_table(path: str) -> NDArray[np.float64]:
    """(rows, columns), with NaN for n/a. Tabs, semicolons, commas or spaces part the cells; a header is optional."""
    # Only the header can hold other characters than ASCII, and it is not used.
    with explained(path, csv.Error), open(path, encoding="utf-8-sig", errors="replace") as file:
        rows = _split(path, file.read())
    _check_widths(path, rows)
    columns = [column for column, cells in enumerate(zip(*rows.values(), strict=True)) if any(cells)]
    first = next(iter(rows), 0)
    if rows and _is_header(rows[first]) and not rows.pop(first)[0]:
        columns = [column for column in columns if column]  # pandas and R leave their row labels without a heading
    if not rows or not columns:
        raise DataError(f"{path} holds no numbers: give a table with one row for each time point")
    return np.array([[_number(path, line, cells[column]) for column in columns] for line, cells in rows.items()])


def _split(path: str, text: str) -> Rows:
    if "\0" in text:
        raise DataError(f"{path} is not a table in UTF-8 text: save it as TSV or CSV in that encoding")
    lines = {
        number: line
        for number, line in enumerate(text.split("\n"), 1)
        if line.strip(" \t,;") and not _COMMENT.match(line)
    }
    if all(map(_DECIMAL_COMMA.fullmatch, lines.values())):
        for number, line in lines.items():
            if len(line.partition(",")[2]) > 1:
                raise DataError(
                    f"{path}, line {number}: {line!r} may be one number or two; use decimal points, or add a header"
                )
    first = next(iter(lines.values()), "")
    delimiter = next((mark for mark in "\t;," if mark in first), None)
    if delimiter is None:
        return {number: [cell.strip('"') for cell in line.split()] for number, line in lines.items()}
    return {
        number: [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]
        for number, line in lines.items()
    }


def _check_widths(path: str, rows: Rows) -> None:
    first = next(iter(rows), 0)
    for line, cells in rows.items():
        if len(cells) != len(rows[first]):
            raise DataError(
                f"{path}, line {line}: {len(cells)} values, starting with {cells[0]!r}, but line {first} has "
                f"{len(rows[first])}; give every line the same columns, and nothing above the header"
            )


def _is_header(cells: list[str]) -> bool:
    """Whether there are words and no numbers. A line with both is left to be refused as a row."""
    values = [_parse(cell) for cell in cells if cell.lower() not in _MISSING]
    return (
        bool(values)
        and all(value is None for value in values)
        and not any(re.match(r"[-+−]?\d+[,.]\d", cell) for cell in cells)
    )


def _parse(cell: str) -> float | None:
    try:
        return math.nan if cell.lower() in _MISSING else float(cell)
    except ValueError:
        return None


def _number(path: str, line: int, cell: str) -> float:
    value = _parse(cell)
    if value is None or math.isinf(value):
        raise DataError(
            f"{path}, line {line}: {cell!r} is not a finite number; write it as 1234.5, or as n/a if missing"
        )
    return value
