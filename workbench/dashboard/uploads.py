"""What users sent, held in memory under keys that only they learn."""

import ctypes
import hmac
import secrets
import threading
from contextlib import suppress

import pyarrow
from cachetools import LRUCache

from workbench.core.errors import InputError
from workbench.core.memory import return_freed_memory
from workbench.reading.files import Upload, table_of

UPLOAD = "upload-"
MAX_UPLOAD_BYTES = 50_000_000
MAX_HELD_BYTES = 200_000_000
_OVERHEAD_BYTES = 100_000
"""Counted for each upload, which bounds their number too."""
_MAX_NAME = 100
_M_ARENA_MAX = -8
"""glibc's number for the setting, in malloc.h."""


def share_one_heap() -> None:
    """For a server's own process, before its threads start.

    glibc and Arrow give each thread a heap of its own, which keeps what the thread has freed.
    The server would then grow until every thread had read the largest table.
    """
    pyarrow.set_memory_pool(pyarrow.system_memory_pool())
    with suppress(AttributeError, OSError, TypeError):  # another C library
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)


def _weigh(upload: Upload) -> int:
    return len(upload.content) + _OVERHEAD_BYTES


class Uploads:
    """When they outgrow `MAX_HELD_BYTES`, the one that has gone longest unused is dropped."""

    def __init__(self) -> None:
        self._held: LRUCache[str, Upload] = LRUCache(MAX_HELD_BYTES, _weigh)
        self._secret = secrets.token_bytes(32)
        self._lock = threading.Lock()

    def keep(self, upload: Upload, key: str | None = None) -> str:
        key = key or UPLOAD + secrets.token_hex(16)
        with self._lock:
            self._held[key] = upload
        return key

    def keep_once(self, upload: Upload) -> str:
        """The same content gets the same key, for what is derived anew on every redraw."""
        signed = hmac.new(self._secret, upload.name.encode() + upload.content, "sha256")
        return self.keep(upload, UPLOAD + signed.hexdigest()[:32])

    def find(self, key: str) -> Upload | None:
        with self._lock:
            return self._held.get(key)

    def get(self, key: str) -> Upload:
        if upload := self.find(key):
            return upload
        raise InputError(
            "That file is not here. An upload opens only in the tab that sent it, until the server "
            "restarts or needs the room; upload it again."
        )

    def receive(self, name: str, content: bytes, open_key: str) -> dict[str, str]:
        """The file's key and a message for its sender. A file that cannot be read is not kept."""
        upload = Upload(name[:_MAX_NAME], content)
        if len(content) > MAX_UPLOAD_BYTES:
            raise InputError(too_large(upload.name))
        if self.find(open_key) == upload:
            message = f"{upload.name} is already open, and has not changed."
            return {"key": open_key, "message": message}
        try:
            message = f"Read {len(table_of(upload).lines):,} rows from {upload.name}."
        except InputError as error:
            if not any(error.settings()):
                raise InputError(f"{upload.name}: ", error) from None
            message = f"{upload.name} needs a setting before it can be read."  # the views say which
        key = self.keep(upload)
        return_freed_memory()
        return {"key": key, "message": message}


def too_large(name: str) -> str:
    return f"{name} is over {MAX_UPLOAD_BYTES // 10**6} MB; run `workbench discover` on it instead."
