"""How large a table may be."""

from workbench.core.errors import InputError

MAX_BYTES = 500_000_000
MAX_ROWS = 5_000_000
MAX_COLUMNS = 10_000
MAX_CELLS = 60_000_000
MAX_GROUPS = 100_000
_MAX_OTHER_LINES = 1000


def check_size(n_bytes: int) -> None:
    """Of a file, or of what it unpacks to."""
    if n_bytes > MAX_BYTES:
        raise InputError(f"The file holds over {MAX_BYTES // 10**6} MB, which is the limit.")


def check_shape(n_rows: int = 1, n_columns: int = 1) -> None:
    if n_rows > MAX_ROWS + _MAX_OTHER_LINES:
        raise InputError(f"The table has {n_rows:,} rows; the limit is {MAX_ROWS:,}.")
    if n_columns > MAX_COLUMNS:
        raise InputError(f"The table has {n_columns:,} columns; the limit is {MAX_COLUMNS:,}.")
    if n_rows * n_columns > MAX_CELLS:
        raise InputError(
            f"{n_rows:,} rows of {n_columns:,} columns are over the limit of {MAX_CELLS:,} cells. "
            "Save only the columns that you need."
        )
