"""The signs of model syntax as a PDF or a word processor sets them, turned back into those on a keyboard."""

import re
import string

_LOOKALIKES = {
    "~": "˜∼〜⁓˷∽",
    "-": "−‐‑‒–—―˗﹣",
    "*": "∗×⋅·∙⁎⋆✱﹡",
    "/": "÷∕⁄",
    "^": "ˆ",
    '"': "“”„",
    "'": "‘’‚",
    ":=": "≔",
    # Zero-width spaces and joiners, the soft hyphen, the byte order mark, and marks of writing direction.
    "": "\u200b\u200c\u200d\u2060\u00ad\ufeff\u200e\u200f\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069",
}
_FULLWIDTH = 0xFEE0  # the distance from an ASCII sign to its East Asian form
_TABLE = str.maketrans(
    {lookalike: sign for sign, lookalikes in _LOOKALIKES.items() for lookalike in lookalikes}
    | {chr(ord(sign) + _FULLWIDTH): sign for sign in string.punctuation}
)


def as_typed(text: str) -> str:
    """The text with each lookalike of a sign replaced. Letters stay, since names must match the data's columns.

    Unicode's NFKC form would not do: it changes letters such as µ, and leaves the minus and most tildes alone.
    """
    return re.sub(r"(?<!\w)\u0303", "~", text.translate(_TABLE))  # a combining tilde with no letter under it
