"""`convlab.kernel`, with which a function says what arrays it takes and which errors decline a case."""

from collections.abc import Callable
from typing import Any

from convlab.text.errors import ConvlabError, shown
from convlab.text.values import choice

LIBRARIES = ("torch", "numpy", "jax", "cupy")
_Errors = type[Exception] | tuple[type[Exception], ...]


def kernel(
    function: Callable[..., Any] | None = None, *, arrays: str = "torch", unsupported: _Errors = ()
) -> Any:
    """Declares a kernel's array library, and the exceptions that make a row `unsupported`.

    The function itself is returned, so that other code can go on calling it.
    """
    library = choice("arrays", arrays, LIBRARIES)
    errors = tuple(unsupported) if isinstance(unsupported, tuple | list) else (unsupported,)
    if not all(isinstance(error, type) and issubclass(error, Exception) for error in errors):
        raise ConvlabError(f"unsupported must list exception classes, not {shown(unsupported)}")

    def declare(declared: Any) -> Any:
        if not callable(declared) or not hasattr(declared, "__dict__"):
            raise ConvlabError(
                f"convlab.kernel needs a function of your own, not {shown(declared)}. "
                'Name its options, as in @convlab.kernel(arrays="numpy")'
            )
        vars(declared).update(convlab_arrays=library, convlab_unsupported=errors)
        return declared

    return declare if function is None else declare(function)
