"""One LaTeX table. All text is taken literally."""

import re
import unicodedata
from collections.abc import Sequence

from ppl_compare.reports.document import Cell, Table
from ppl_compare.reports.formatting import EMPTY, escape_unprintable

ESCAPES = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    "[": "{[}",  # after a line break, "[" and "*" would be parsed as its options
    "*": "{*}",
    "±": r"$\pm$",
    "†": r"$\dagger$",
    "‡": r"$\ddagger$",
    "ß": r"\ss{}",
    "ø": r"\o{}",
    EMPTY: r"\textendash{}",
}
ACCENTS = dict(zip("\u0300\u0301\u0302\u0303\u0308\u030a\u030c\u0327", "`'^~\"rvc", strict=True))
GREEK_LETTERS = "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ"
MARK_COMMANDS = {"best": "textbf", "tie": "textbf", "leads": "textit"}


def _escape_character(character: str) -> str:
    if character in ESCAPES or character.isascii():
        return ESCAPES.get(character, character)
    base, *accents = list(unicodedata.normalize("NFD", character))
    if base.isascii() and base.isalpha() and len(accents) == 1 and accents[0] in ACCENTS:
        return f"\\{ACCENTS[accents[0]]}{{{base}}}"
    if character in GREEK_LETTERS:
        name = unicodedata.name(character).split()[-1].replace("LAMDA", "LAMBDA")
        return f"$\\{name.title() if character.isupper() else name.lower()}$"
    # pdfLaTeX fails on most other characters, so it prints the code point. XeLaTeX and LuaLaTeX do not.
    return rf"{{\ifdefined\Umathcode {character}\else U+{ord(character):04X}\fi}}"


def escape_text(text: str) -> str:
    escaped = "".join(map(_escape_character, unicodedata.normalize("NFC", escape_unprintable(text))))
    return re.sub("-(?=-)", "-{}", escaped)


def _format_cell(cell: Cell) -> str:
    """`cell.detail` is a superscript."""
    text = re.sub(r"(?<![^ (])-(?=[\di])", "$-$", escape_text(cell.text)).replace("inf", r"$\infty$")
    text = rf"\{MARK_COMMANDS[cell.mark]}{{{text}}}" if cell.mark in MARK_COMMANDS else text
    return text + rf"\rlap{{\textsuperscript{{{escape_text(cell.detail)}}}}}" * bool(cell.detail)


def _format_header(text: str) -> str:
    lines = [escape_text(line) for line in text.split("\n")]
    return lines[0] if len(lines) == 1 else rf"\shortstack[r]{{{r' \\ '.join(lines)}}}"


def format_table(panels: Sequence[Table], caption: str, name: str) -> str:
    """`panels` share their columns, and each one's caption heads its rows. The label is tab:`name`."""
    columns = panels[0].columns
    body = []
    for panel in panels:
        body.append(r"\midrule")
        if panel.caption:
            body.append(rf"\multicolumn{{{len(columns)}}}{{l}}{{\textsl{{{escape_text(panel.caption)}}}}} \\")
        body += [
            " & ".join([escape_text(first.text), *map(_format_cell, cells)]) + r" \\"
            for first, *cells in panel.cells
        ]
    lines = [
        r"% Needs \usepackage{booktabs}. With \usepackage{graphicx}, a wide table shrinks to fit.",
        r"\begin{table}",
        r"\centering\footnotesize",
        rf"\caption{{{escape_text(caption)}}}",
        rf"\label{{tab:{re.sub('[^A-Za-z0-9]+', '-', name).strip('-') or 'scores'}}}",
        r"\smallskip\providecommand{\resizebox}[3]{#3}",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{l{'r' * (len(columns) - 1)}}}",
        r"\toprule",
        " & ".join(map(_format_header, columns)) + r" \\",
        *body,
        r"\bottomrule",
        r"\end{tabular}}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"
