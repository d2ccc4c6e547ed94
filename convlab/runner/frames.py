"""Messages on a pipe: a length, then a pickle."""

import pickle
from typing import Any

_HEAD = 8


def framed(message: object) -> bytes:
    data = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
    return len(data).to_bytes(_HEAD) + data


def unframed(unread: bytearray) -> Any:
    """Takes out the first message. None until it is all there."""
    end = _HEAD + int.from_bytes(unread[:_HEAD])
    if len(unread) < end:
        return None
    data = unread[_HEAD:end]
    del unread[:end]
    return pickle.loads(data)
