"""Tables whose columns are aligned on the right, where a cell may be blank or touch the next."""

import re
from collections import Counter

from workbench.series.reading.values import is_missing, is_number

_MIN_ALIGNED = 3
_ALIGNED_SHARE = 0.8
_TOUCHING_STARS = re.compile(r"\*{3}[-\d]|\d\*{3}")


def right_edges(lines: list[str]) -> tuple[int, ...]:
    """Where each column ends, if the full lines of numbers agree on that; otherwise nothing."""
    found = []
    for line in lines:
        words = list(re.finditer(r"\S+", line))
        if sum(is_number(word[0]) for word in words) > len(words) / 2:
            found.append(tuple(word.end() for word in words))
    if not found:
        return ()
    edges, count = Counter(found).most_common(1)[0]
    as_wide = sum(len(other) == len(edges) for other in found)
    return edges if count >= max(_MIN_ALIGNED, _ALIGNED_SHARE * as_wide) else ()


def _cut_at(line: str, edges: tuple[int, ...]) -> list[str] | None:
    """The cells, unless the cuts would part a number or leave something that is not one."""
    if any(re.fullmatch(r"[-+\d.][\d.]", line[edge - 1 : edge + 1]) for edge in edges):
        return None
    cells = [line[start:end].strip() for start, end in zip((0, *edges), edges, strict=False)]
    # The first may be a date or a label.
    are_numbers = all(is_number(cell) or is_missing(cell) for cell in cells[1:])
    if not are_numbers or any(" " in cell for cell in cells):
        return None
    return cells + line[edges[-1] :].split()


def split_aligned(line: str, edges: tuple[int, ...]) -> list[str]:
    """A line's words; where those do not fill the columns, the cells by their places."""
    words = line.split()
    if len(words) == len(edges) and "***" not in line:
        return words
    if edges and (cells := _cut_at(line, edges)) and any(map(is_number, cells)):
        return cells
    if "***" in line and (stars := _TOUCHING_STARS.search(line)):
        # They stand for an unknown number of cells, so that nothing after them has a known place.
        return line[: stars.end()].partition("***")[0].split()
    return words
