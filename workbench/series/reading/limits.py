"""How large a table may be."""

from workbench.core.errors import InputError

MOST_BYTES = 500_000_000
MOST_ROWS = 5_000_000
_MOST_OTHER_LINES = 1000


def check_size(size: int) -> None:
    if size > MOST_BYTES:
        raise InputError(f"The file holds over {MOST_BYTES // 10**6} MB, which is the limit.")


def check_lines(count: int) -> None:
    if count > MOST_ROWS + _MOST_OTHER_LINES:
        raise InputError(f"The file has {count:,} lines; the limit is {MOST_ROWS:,} rows.")
