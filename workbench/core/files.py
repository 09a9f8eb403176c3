"""Atomic writes and versioned JSON: a kill or a full disk never leaves half a file."""

import hashlib
import json
import math
import os
import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from importlib import metadata
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import Any

import charset_normalizer
from filelock import FileLock, Timeout

from workbench.core.errors import InputError

FORMAT_VERSION = 1
"""Of every format that has never changed."""
Migration = Callable[[dict[str, Any]], dict[str, Any]]
"""Takes the body of a file from one version to the next."""
_ANYONE_WRITES = 0o222
_ENCODINGS = ["utf_8", "utf_16", "cp1252", "latin_1"]


def _is_stream(path: Path) -> bool:
    """A pipe or a device, which is written through and never replaced."""
    return path.exists() and not path.is_file()


def _check_replaceable(path: Path) -> None:
    if path.is_dir():
        raise InputError(f"{path} is a folder; give a file name.")
    # The mode counts too, since the superuser has access to everything.
    if path.exists() and not (path.stat().st_mode & _ANYONE_WRITES and os.access(path, os.W_OK)):
        raise InputError(f"{path} is read-only. Make it writable, or choose another file.")


def check_writable(path: Path) -> None:
    """Call it before long work whose result goes to `path`: it tries the file and its folder."""
    _check_replaceable(path)
    if _is_stream(path):
        return
    folder = next(parent for parent in Path(os.path.realpath(path)).parents if parent.exists())
    try:
        TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(f"Cannot write {path} in {folder}: {error.strerror}.") from None


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path whose content reaches `path` only if the block succeeds.

    A link, a pipe or a device stays what it is and is written through. A file keeps its mode.
    """
    _check_replaceable(path)
    try:
        with _poured_into(path) if _is_stream(path) else _renamed_to(path) as scratch:
            yield scratch
    except OSError as error:
        error.filename = error.filename or str(path)  # a full disk names no file
        raise


@contextmanager
def _poured_into(stream: Path) -> Iterator[Path]:
    with TemporaryDirectory() as folder:
        scratch = Path(folder) / stream.name
        yield scratch
        stream.write_bytes(scratch.read_bytes())


@contextmanager
def _renamed_to(path: Path) -> Iterator[Path]:
    target = Path(os.path.realpath(path))
    target.parent.mkdir(parents=True, exist_ok=True)
    scratch = target.with_name(f".{uuid.uuid4().hex[:8]}.{path.name}")
    try:
        if target.exists():
            scratch.touch(0o600)  # private until it has the file's own mode
        yield scratch
        with suppress(FileNotFoundError):
            shutil.copymode(target, scratch)
        os.replace(scratch, target)
    finally:
        scratch.unlink(missing_ok=True)


@contextmanager
def sole_use(folder: Path, job: str) -> Iterator[None]:
    """Create `folder`, and refuse it while another process works there."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / ".lock").acquire(timeout=0)
    except Timeout:
        raise InputError(f"Another {job} is running in {folder}.") from None
    with lock:
        yield


def write_bytes(path: Path, content: bytes) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(content)


def write_together(contents: Mapping[Path, bytes]) -> None:
    """Files that belong together: if it is stopped or fails, all of them stay as they were."""

    def held(path: Path) -> bytes | None:
        return read_bytes(path) if path.is_file() else None

    before = {path: held(path) for path in contents}
    try:
        with ExitStack() as renames:
            for path, content in contents.items():
                renames.enter_context(replacing(path)).write_bytes(content)
    except BaseException:
        for path, old in before.items():
            if old is None and path.is_file():
                path.unlink()
            elif old is not None and held(path) != old:
                write_bytes(path, old)
        raise


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode())


def read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None


def decode_text(content: bytes) -> str:
    """Text from UTF-8, UTF-16 or Windows-1252 bytes, with each line ending a newline."""
    # A table has too few letters to be judged by them: "€" in UTF-8 would pass for Windows-1252.
    # With a sample of one byte, the first encoding in which all the bytes are valid is taken.
    sample: dict[str, Any] = {"steps": 1, "chunk_size": 1, "threshold": math.inf}
    text = str(charset_normalizer.from_bytes(content, cp_isolation=_ENCODINGS, **sample).best())
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_text(path: Path) -> str:
    return decode_text(read_bytes(path))


def _checksum(body: dict[str, Any]) -> str:
    """Of the values, so that layout, the order of keys and 1 against 1.0 make no difference."""
    values = json.loads(json.dumps(body), parse_int=float)
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:16]


def package_versions() -> dict[str, str]:
    """What a stored result records of the software that made it."""
    packages = ("pfn-workbench", "torch", "numpy", "scikit-learn")
    return {package: metadata.version(package) for package in packages}


def versioned_json(kind: str, body: dict[str, Any], version: int = FORMAT_VERSION) -> str:
    header = {"format": f"pfn-workbench/{kind}", "version": version}
    whole = {**header, "checksum": _checksum(body), **body}
    return json.dumps(whole, indent=1, allow_nan=False) + "\n"


def write_versioned(
    path: Path, kind: str, body: dict[str, Any], version: int = FORMAT_VERSION
) -> None:
    write_text(path, versioned_json(kind, body, version))


def is_ours(path: Path, kind: str) -> bool:
    """Whether `write_versioned` wrote it as `kind`, in any version, even if it was edited since."""
    with suppress(InputError):
        return path.is_file() and f'"pfn-workbench/{kind}"' in read_text(path)
    return False


def refuse_foreign(paths: Iterable[Path]) -> None:
    """Stop before replacing any of `paths`, which the caller could not recognise as its own."""
    if held := [path for path in paths if path.is_file() and path.stat().st_size]:
        others = f" (and {len(held) - 1} more)" if len(held) > 1 else ""
        raise InputError(
            f"{held[0]}{others} would be replaced, and the workbench did not write it. "
            "Choose another folder, or give --force (in Python, force=True)."
        )


def read_versioned(
    path: Path, kind: str, *required: str, migrations: Sequence[Migration] = ()
) -> dict[str, Any]:
    """The body of a file that `write_versioned` wrote, with at least the `required` keys.

    `migrations` lead from version 1 to the newest, which is the one that is returned.
    """
    text = read_text(path)
    try:
        body = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is damaged or not JSON: {error}.") from None
    if not isinstance(body, dict) or body.pop("format", None) != f"pfn-workbench/{kind}":
        raise InputError(f"{path} is not a PFN Workbench {kind} file.")
    version, newest = body.pop("version", None), FORMAT_VERSION + len(migrations)
    if version not in range(FORMAT_VERSION, newest + 1):  # another program may write 1 as 1.0
        raise InputError(
            f"{path} has format version {version!r} and this release reads up to version "
            f"{newest}. If a newer release wrote it, upgrade PFN Workbench."
        )
    if absent := [key for key in required if body.get(key) is None]:
        raise InputError(f"{path} is damaged: it lacks {', '.join(absent)}.")
    if (checksum := body.pop("checksum", None)) and checksum != _checksum(body):
        raise InputError(
            f'{path} was edited or damaged. If the edit is deliberate, delete its "checksum" line.'
        )
    for migrate in migrations[int(version) - FORMAT_VERSION :]:
        body = migrate(body)
    return body
