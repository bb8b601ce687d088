"""Characters that a model can read and a person cannot see."""

import re

# Python calls these printable, and they draw nothing: joiners, fillers, blank Braille and variation selectors.
BLANK = re.compile("[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]")


def printable(text: str) -> str:
    """With escapes for the characters that could control a terminal, or begin a line of a log."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
