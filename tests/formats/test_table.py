"""Confounds as people have them."""

import numpy as np
import pytest

from streampca.errors import DataError
from streampca.formats.tables.text import read_table


def table(tmp_path, text):
    (tmp_path / "confounds").write_bytes(text.encode() if isinstance(text, str) else text)
    return read_table(str(tmp_path / "confounds"))


@pytest.mark.parametrize(
    "text",
    [
        "trans_x\tframewise displacement\n0.5\tn/a\n-1e-3\t2\n",
        "  0.5  nan  \n -0.001   2  \n\n",
        "\ufeff0.5,\r\n-0.001,2\r\n",
        '"x, mm","fd"\r\n0.5, NA\r\n-0.001, 2',
        ",x,fd\n0,0.5,\n1,-0.001,2\n",
        "x;fd;\n0.5;n/a;\n-0.001;2;\n",
        "# x fd\n0.5 nan\n-0.001 2\n",
    ],
)
def test_every_dialect_gives_the_same_numbers(tmp_path, text):
    np.testing.assert_array_equal(table(tmp_path, text), [[0.5, np.nan], [-0.001, 2]])


def test_one_column(tmp_path):
    np.testing.assert_array_equal(table(tmp_path, "n/a\n1\n2\n"), [[np.nan], [1], [2]])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b\n1,2\n3,oops\n", "line 3: 'oops'"),
        ("1,2\n#DIV/0!,3\n", "line 2: '#DIV/0!'"),
        ("1,x\n2,3\n", "line 1: 'x'"),
        ("0,5;1,5\n2;3\n", "line 1: '0,5'"),
        ("0,25\n1,75\n", "line 1: '0,25' may be one number or two"),
        ("a\tb\n1\t2\n3\n", "line 3: 1 values"),
        ("1 inf\n", "line 1: 'inf'"),
        ("a,b\n", "no numbers"),
        ("", "no numbers"),
        ("1\t2\n".encode("utf-16"), "UTF-8"),
    ],
)
def test_what_is_ambiguous_names_the_line_and_the_value(tmp_path, text, message):
    with pytest.raises(DataError, match=message):
        table(tmp_path, text)
