"""Users' names and our numbers, as text."""

from typing import Any

from matplotlib.font_manager import FontProperties, findfont, get_font

from streampca.text import printable, spelled

LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}
"""Keywords for every matplotlib text that may hold a user's words."""


def drawable(text: object, longest: int = 40) -> str:
    """Printable, with what the font lacks spelled out, and shortened in the middle."""
    font = get_font(findfont(FontProperties()))
    drawn = "".join(letter if font.get_char_index(ord(letter)) else spelled(letter) for letter in printable(text))
    return shortened(drawn, longest)


def shortened(text: str, longest: int) -> str:
    return text if len(text) <= longest else f"{text[: longest // 2]}…{text[-((longest - 1) // 2) :]}"


def percent(share: float) -> str:
    """Three digits, or as many more as tell it from 100%."""
    if 0.999 < share < 1 - 1e-8:
        return next(text for digits in range(2, 8) if not (text := f"{share:.{digits}%}").startswith("100"))
    return f"{100 * share:.3g}%"
