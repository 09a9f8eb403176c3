"""How large a table may be."""

from workbench.core.errors import InputError

MAX_BYTES = 500_000_000
MAX_ROWS = 5_000_000
_MAX_OTHER_LINES = 1000


def check_size(size: int) -> None:
    if size > MAX_BYTES:
        raise InputError(f"The file holds over {MAX_BYTES // 10**6} MB, which is the limit.")


def check_lines(count: int) -> None:
    if count > MAX_ROWS + _MAX_OTHER_LINES:
        raise InputError(f"The file has {count:,} lines; the limit is {MAX_ROWS:,} rows.")
