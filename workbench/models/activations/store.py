"""The on-disk activation store: a folder for each key, a `.npy` file for each column."""

import os
import re
import zlib
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO
from urllib.parse import quote

import numpy as np
from filelock import FileLock, Timeout

from workbench.core.arrays import Array
from workbench.core.errors import InputError
from workbench.core.files import is_ours, read_versioned, replacing, write_versioned
from workbench.core.paths import cache_root
from workbench.core.specs import digest

MANIFEST = "manifest.json"
_CHECKSUM_BYTES, _BLOCK_BYTES = 4, 1 << 20
_ENTRY_NAME = re.compile("[0-9a-f]{20}")
ColumnBatches = Iterable[tuple[dict[str, Array], Array | None]]
"""Rows of each column, and their places if they do not follow the rows before."""


def _default_cap() -> int:
    text = os.environ.get("WORKBENCH_CACHE_GB", "10")
    try:
        return int(float(text) * 1e9)
    except (ValueError, OverflowError):
        raise InputError(f"WORKBENCH_CACHE_GB must be a number, not {text!r}.") from None


@dataclass(frozen=True)
class Entry:
    folder: Path
    size_bytes: int
    last_used: float


@dataclass(frozen=True)
class Store:
    """Safe for several processes. Beyond `cap_bytes`, the least recently used entries go."""

    root: Path = field(default_factory=cache_root)
    cap_bytes: int = field(default_factory=_default_cap)

    @property
    def _entries_folder(self) -> Path:
        return Path(self.root) / "activations"

    def columns(
        self,
        key: dict[str, Any],
        names: Sequence[str],
        n_rows: int,
        compute: Callable[[list[str]], ColumnBatches],
    ) -> dict[str, Array]:
        """Memory-mapped columns under `key`; `compute(missing)` yields those not yet stored."""
        folder = self._entries_folder / digest(key)
        paths = {name: folder / f"{quote(name, safe='+')}.npy" for name in names}
        with self._lock(folder):
            if (folder / MANIFEST).exists():
                read_versioned(folder / MANIFEST, "activations", "key", "rows")
                os.utime(folder / MANIFEST)
            else:
                write_versioned(folder / MANIFEST, "activations", {"key": key, "rows": n_rows})
            if missing := [name for name, path in paths.items() if not path.exists()]:
                for leftover in folder.glob(".*.npy"):  # of a killed run
                    leftover.unlink()
                self._write({name: paths[name] for name in missing}, n_rows, compute(missing))
                self._evict(keep=folder)
            return {name: _open(path, n_rows) for name, path in paths.items()}

    def _lock(self, folder: Path, timeout: float = -1) -> FileLock:
        folder.parent.mkdir(parents=True, exist_ok=True)
        return FileLock(folder.with_suffix(".lock"), timeout=timeout)

    def _write(self, paths: dict[str, Path], n_rows: int, batches: ColumnBatches) -> None:
        """Append batch by batch, so that memory does not grow with the number of rows."""
        with ExitStack() as renames, ExitStack() as handles:
            files: dict[str, BinaryIO] = {}
            for batch, places in batches:
                if not files:
                    shapes = {name: batch[name].shape[1:] for name in paths}
                    self._check_size(sum(batch[name][0].nbytes for name in paths) * n_rows)
                    for name, path in paths.items():
                        scratch = renames.enter_context(replacing(path))
                        files[name] = handles.enter_context(scratch.open("wb"))
                        header = np.lib.format.header_data_from_array_1_0(batch[name].copy("C"))
                        header["shape"] = (n_rows, *batch[name].shape[1:])
                        np.lib.format.write_array_header_1_0(files[name], header)
                    starts = {name: file.tell() for name, file in files.items()}
                for name, file in files.items():
                    if batch[name].shape[1:] != shapes[name]:
                        raise InputError(f"The tasks differ in their rows at {name}. Pool them.")
                    _write_rows(file, starts[name], batch[name], places)
            for file in files.values():
                file.seek(0, os.SEEK_END)
                file.flush()
                file.write(_checksum(Path(file.name), file.tell()))

    def _check_size(self, size: int) -> None:
        if size > self.cap_bytes:
            raise InputError(
                f"These activations would take {size / 1e9:.3g} GB, and the store's cap is "
                f"{self.cap_bytes / 1e9:.3g} GB. Pool them, use fewer tasks, or raise "
                "WORKBENCH_CACHE_GB."
            )

    def entries(self) -> list[Entry]:
        """Least recently used first."""
        found = []
        for manifest in self._entries_folder.glob(f"*/{MANIFEST}"):
            with suppress(FileNotFoundError):  # another process is changing it
                if _is_entry(manifest.parent):
                    size = sum(path.lstat().st_size for path in _files(manifest.parent))
                    found.append(Entry(manifest.parent, size, manifest.stat().st_mtime))
        return sorted(found, key=lambda entry: entry.last_used)

    def _remove(self, entry: Entry) -> int:
        """The bytes freed: none if it is in use, and not those of a file that has to stay."""
        freed = 0
        with suppress(Timeout, OSError), self._lock(entry.folder, timeout=0):
            for path in _files(entry.folder):
                size = path.lstat().st_size
                path.unlink()
                freed += size
            entry.folder.rmdir()
        return freed

    def _evict(self, keep: Path) -> None:
        entries = self.entries()
        excess = sum(entry.size_bytes for entry in entries) - self.cap_bytes
        for entry in entries:
            if excess > 0 and entry.folder != keep:
                excess -= self._remove(entry)

    def clear(self) -> int:
        """Delete every entry that is not being written; returns the bytes freed."""
        return sum(self._remove(entry) for entry in self.entries())


def _write_rows(file: BinaryIO, start: int, rows: Array, places: Array | None) -> None:
    if places is None:
        file.write(rows.tobytes())
        return
    for place, row in zip(places, rows, strict=True):
        file.seek(start + place * row.nbytes)
        file.write(row.tobytes())


def _is_entry(folder: Path) -> bool:
    """Whether the store made `folder`. One with a damaged manifest is known by its labels."""
    if folder.is_symlink() or not _ENTRY_NAME.fullmatch(folder.name):
        return False
    return is_ours(folder / MANIFEST, "activations") or _is_intact(folder / "labels.npy")


def _files(folder: Path) -> list[Path]:
    """The manifest comes last, so that an entry that was only partly deleted is still listed."""
    return [*folder.glob("*.npy"), *folder.glob(f".*.{MANIFEST}"), folder / MANIFEST]


def _checksum(path: Path, size: int) -> bytes:
    """The CRC-32 of a file's first `size` bytes. It follows the array, where NumPy ignores it."""
    value = 0
    with path.open("rb") as file:
        for start in range(0, size, _BLOCK_BYTES):
            value = zlib.crc32(file.read(min(_BLOCK_BYTES, size - start)), value)
    return value.to_bytes(_CHECKSUM_BYTES, "little")


def _is_intact(path: Path) -> bool:
    if not path.is_file():
        return False
    size = max(path.stat().st_size - _CHECKSUM_BYTES, 0)
    with path.open("rb") as file:
        file.seek(size)
        return file.read() == _checksum(path, size)


def _open(path: Path, n_rows: int) -> Array:
    with suppress(ValueError, EOFError):
        if _is_intact(path):
            column = np.load(path, mmap_mode="r", allow_pickle=False)
            if column.shape[:1] == (n_rows,):
                return column
    raise InputError(f"{path} is damaged or edited. Delete it, or run `workbench cache --clear`.")
