"""Pickles a user's function for a worker, with the ctypes objects that it refers to."""

import ctypes
import io
import operator
import sys
from _ctypes import CFuncPtr
from collections.abc import Callable, Iterable
from types import FunctionType
from typing import Any

import cloudpickle
import numpy as np

_STARTS_PROCESSES = ("multiprocessing", "concurrent.futures", "torch.multiprocessing")
_DECLARATIONS = ("argtypes", "restype", "errcheck")
_LAYOUT = ("_pack_", "_align_", "_layout_", "_anonymous_", "_fields_")


def pickled(kernel: Callable[..., Any], module_name: str, names: Iterable[str]) -> bytes:
    """Pickles a function by value, since its file may have changed or not be importable.

    `names` are the modules that it uses. A process that it starts can only import its helpers, so
    such a function goes by name, as does one that uses what cannot be pickled.
    """
    module = sys.modules.get(module_name)
    is_installed = "site-packages" in (getattr(module, "__file__", None) or "")
    is_importable = getattr(module, getattr(kernel, "__name__", ""), None) is kernel
    starts_processes = is_importable and any(name.startswith(_STARTS_PROCESSES) for name in names)
    if module is not None and not is_installed and not starts_processes:
        cloudpickle.register_pickle_by_value(module)
        try:
            return _dumps(kernel)
        except Exception:
            pass
        finally:
            cloudpickle.unregister_pickle_by_value(module)
    return _dumps(kernel)


def _dumps(kernel: Callable[..., Any]) -> bytes:
    _Pickler(file := io.BytesIO()).dump(kernel)
    return file.getvalue()


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Describes a library by its path, and a type that ctypes has made by how to make it again."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, ctypes.CDLL):
            used = {n: f for n, f in vars(value).items() if isinstance(f, CFuncPtr)}
            return _library, (type(value), value._name, {n: _declared(f) for n, f in used.items()})
        if isinstance(value, CFuncPtr):
            # A library's function keeps the library alive through this attribute.
            held = (value._objects or {}).values()
            library = next((one for one in held if isinstance(one, ctypes.CDLL)), None)
            if library is None or not hasattr(value, "__name__"):
                raise TypeError("it refers to a C function by its address")
            return _function, (library, value.__name__, _declared(value))
        return (isinstance(value, type) and _made_type(value)) or super().reducer_override(value)


def _made_type(kind: Any) -> tuple[Any, ...] | None:
    if issubclass(kind, ctypes.Array) and kind is not ctypes.Array:
        return operator.mul, (kind._type_, kind._length_)
    if issubclass(kind, ctypes._Pointer) and kind is not ctypes._Pointer:
        return ctypes.POINTER, (kind._type_,)
    if issubclass(kind, CFuncPtr) and hasattr(kind, "_argtypes_"):
        return ctypes.CFUNCTYPE, (kind._restype_, *kind._argtypes_)
    if issubclass(kind, ctypes.c_void_p) and hasattr(kind, "_dtype_"):
        return np.ctypeslib.ndpointer, (kind._dtype_, kind._ndim_, kind._shape_, kind._flags_)
    if issubclass(kind, ctypes.Structure | ctypes.Union) and "_fields_" in vars(kind):
        own = {n: v for n, v in vars(kind).items() if n in _LAYOUT or isinstance(v, FunctionType)}
        return _structure, (kind.__name__, kind.__bases__, own)
    return None


def _declared(function: Any) -> dict[str, Any]:
    declared = {name: getattr(function, name) for name in _DECLARATIONS}
    return {n: value for n, value in declared.items() if value is not None or n == "restype"}


def _library(kind: type[ctypes.CDLL], path: str, functions: dict[str, dict[str, Any]]) -> Any:
    library = kind(path)
    vars(library).update({name: _function(library, name, one) for name, one in functions.items()})
    return library


def _function(library: ctypes.CDLL, name: str, declared: dict[str, Any]) -> Any:
    function = library[name]
    for attribute, value in declared.items():
        setattr(function, attribute, value)
    return function


def _structure(name: str, bases: tuple[type, ...], attributes: dict[str, Any]) -> type:
    return type(name, bases, attributes)
