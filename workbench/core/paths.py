"""Where the workbench keeps what it can make again."""

import os
from pathlib import Path

from platformdirs import user_cache_path


def cache_root() -> Path:
    return Path(os.environ.get("WORKBENCH_CACHE") or user_cache_path("pfn-workbench"))
