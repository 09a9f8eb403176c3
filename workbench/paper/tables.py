"""A results table, as Markdown, booktabs LaTeX and HTML. Every cell stays text."""

import re
from dataclasses import dataclass

import pandas as pd

_LATEX = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # after a line break, a bare one would be read as its argument
    "]": "{]}",
    "*": "{*}",
    "−": "$-$",
    "×": r"$\times$",
    "²": "$^2$",
    "ρ": r"$\rho$",
    "√": r"$\surd$",
    "≈": r"$\approx$",
}
_ROWS_ON_A_PAGE = 40
_LONGEST_UNWRAPPED = 28
_PROSE_SHARE = 0.7


@dataclass(frozen=True)
class Table:
    data: pd.DataFrame
    """The numbers, for the CSV."""
    shown: pd.DataFrame
    """The cells as they are printed."""

    def _rows(self) -> list[list[str]]:
        rows = [list(self.shown.columns), *self.shown.fillna("").to_numpy().tolist()]
        return [[" ".join(str(cell).split()) for cell in row] for row in rows]

    def markdown(self) -> str:
        head, *body = (
            "| " + " | ".join(_as_markdown(cell) for cell in row) + " |" for row in self._rows()
        )
        return "\n".join([head, "|---" * self.shown.shape[1] + "|", *body, ""])

    def latex(self) -> str:
        """A bare `tabular`, to put in a float with `\\input`; a `longtable` if no page holds it."""
        rows, escapes = self._rows(), str.maketrans(_LATEX)
        head, *body = (" & ".join(c.translate(escapes) for c in row) + r" \\" for row in rows)
        kind = "longtable" if len(body) > _ROWS_ON_A_PAGE else "tabular"
        lines = [rf"\begin{{{kind}}}{{{_latex_columns(rows)}}}", r"\toprule", head, r"\midrule"]
        if kind == "longtable":
            lines.append(r"\endhead")
        return "\n".join([*lines, *body, r"\bottomrule", rf"\end{{{kind}}}", ""])

    def html(self) -> str:
        cells = self.shown.fillna("").rename_axis(columns=None)
        return cells.to_html(index=False, border=0, escape=True)


def _latex_columns(rows: list[list[str]]) -> str:
    """Columns of prose wrap, and share most of the line between them."""
    is_prose = [max(map(len, column)) > _LONGEST_UNWRAPPED for column in zip(*rows, strict=True)]
    width = min(_PROSE_SHARE / max(sum(is_prose), 1), 0.3)
    return "".join(rf"p{{{width:.2f}\linewidth}}" if prose else "l" for prose in is_prose)


def _as_markdown(cell: str) -> str:
    return re.sub(r"([\\`*_|<>$&~]|\](?=[(\[]))", r"\\\1", cell)


def number(value: float, style: str = ".2g") -> str:
    """With a short exponent and a true minus sign; `.2g` turns scientific below 0.01."""
    if pd.isna(value):
        return ""
    if style == ".2g":
        style = ".1e" if 0 < abs(value) < 0.01 else ",.0f" if abs(value) >= 10 else "#.2g"
    written = re.sub(r"e([-+])0", r"e\1", format(value, style))
    return re.sub(r"^-(?=[0.]+$)", "", written).replace("-", "−")


def interval(figures: tuple[float, float, float], style: str = ".2g") -> str:
    value, low, high = (number(figure, style) for figure in figures)
    return value if low == high else f"{value} [{low}, {high}]"
