"""Keeps what does not fit in a link, under a token that only its owner can use."""

import hashlib
import threading
from typing import NamedTuple

from cachetools import LRUCache

MOST_BYTES = 1_000_000_000


class Upload(NamedTuple):
    name: str
    data: bytes


class Uploads:
    """The files of all visitors. Past the limit, those that have gone unused longest are dropped."""

    def __init__(self) -> None:
        self._files = LRUCache[tuple[str, str], Upload](MOST_BYTES, lambda f: len(f.data) + 1000)
        self._lock = threading.Lock()

    def add(self, owner: str, file: Upload) -> str:
        """Returns the file's token, which is the same whenever its owner adds it again."""
        digest = hashlib.sha256(repr((owner, file.name)).encode())
        digest.update(file.data)
        token = digest.hexdigest()[:16]
        with self._lock:
            self._files[owner, token] = file
        return token

    def get(self, owner: str, token: str) -> Upload | None:
        with self._lock:
            return self._files.get((owner, token))
