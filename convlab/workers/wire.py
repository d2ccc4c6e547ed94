"""The replies of a worker, and their encoding in the pipe."""

import pickle
from collections.abc import Iterator
from typing import Any, Literal

HEARTBEAT_SECONDS = 0.05
_HEAD = 8

SentKind = Literal["ready", "heartbeat", "done", "refused", "raised", "device fault"]
Reply = tuple[SentKind | Literal["died", "timeout", "abandoned"], Any]
"""A kind and its value. The parent makes the last three kinds when no reply comes."""


def encode(kind: SentKind, value: object) -> bytes:
    """Returns the reply as a pickle, after its length."""
    data = pickle.dumps((kind, value), pickle.HIGHEST_PROTOCOL)
    return len(data).to_bytes(_HEAD) + data


def decode(unread: bytearray) -> Iterator[Reply]:
    """Removes and yields each complete reply."""
    while len(unread) >= (end := _HEAD + int.from_bytes(unread[:_HEAD])):
        data = unread[_HEAD:end]
        del unread[:end]
        yield pickle.loads(data)
