"""Numbers in sentences."""

from collections.abc import Iterable


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count} {noun}s"


def numbered(noun: str, numbers: Iterable[int]) -> str:
    """Such as "layer 3", or "layers 0, 2 and 3"."""
    *first, last = map(str, numbers)
    return f"{noun}s {', '.join(first)} and {last}" if first else f"{noun} {last}"
