"""LaTeX that compiles with pdflatex and only the packages that every installation has."""

import re
from collections.abc import Sequence
from unicodedata import normalize

_ESCAPES = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    **{character: f"${character}$" for character in "<>|"},
    "\\": r"$\backslash$",
    "~": r"\~{}",
    "^": r"\^{}",
    "[": "{[}",  # after a row's end it would open an argument
    "*": "{*}",
    '"': "''",
    "–": "--",
    "\u2014": "---",
}
_ACCENTS = {
    "\u0300": "`",
    "\u0301": "'",
    "\u0302": "^",
    "\u0303": "~",
    "\u0308": '"',
    "\u0327": "c",
}


def escaped(text: str) -> str:
    """A character that the standard fonts lack is given by its code point."""
    return re.sub(r"[^A-Za-z0-9 .,:;=+()/'?!@-]", _spelled, text)


def _spelled(found: re.Match[str]) -> str:
    if found[0] in _ESCAPES:
        return _ESCAPES[found[0]]
    letter, *marks = list(normalize("NFD", found[0]))
    if letter.isascii() and len(marks) == 1 and marks[0] in _ACCENTS:
        return f"\\{_ACCENTS[marks[0]]}{{{letter}}}"
    return f"(U+{ord(found[0]):04X})"


def tabular(
    header: Sequence[str], rows: Sequence[Sequence[str]], names: int, long: bool = False
) -> str:
    """Cells are LaTeX already. The first `names` columns are set left, and the rest right."""
    kind = "longtable" if long else "tabular"
    lines = [
        f"\\begin{{{kind}}}{{{'l' * names}{'r' * (len(header) - names)}}}",
        r"\hline",
        " & ".join(header) + r" \\",
        r"\hline" + r"\endhead" * long,
        *(" & ".join(row) + r" \\" for row in rows),
        r"\hline",
        f"\\end{{{kind}}}",
    ]
    return "\n".join(lines) + "\n"


def document(body: Sequence[str]) -> str:
    opening = [
        r"\documentclass{article}",
        r"\usepackage[a4paper,landscape,margin=15mm]{geometry}",
        r"\usepackage{graphicx,longtable}",
        r"\setlength{\parindent}{0pt}",
        r"\begin{document}",
        r"\small",
    ]
    return "\n".join([*opening, *body, r"\end{document}"]) + "\n"
