"""The installed versions, and whether a stored row was judged with them."""

import runpy
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from convlab import __version__


@cache
def installed_versions() -> dict[str, str]:
    """Returns the versions of the libraries, without importing torch."""
    from importlib.metadata import version

    # The metadata of torch's package can leave out the build, as in 2.11.0 for 2.11.0+cu130.
    spec = find_spec("torch")
    file = Path(spec.origin).with_name("version.py") if spec and spec.origin else None
    torch = runpy.run_path(str(file))["__version__"] if file else version("torch")
    return {"convlab": __version__, "torch": torch, "numpy": version("numpy")}


def why_outdated(recorded: Any, kernel_version: dict[str, str]) -> str | None:
    """Returns why a row with these `versions` must be run again, or None."""
    recorded = recorded if isinstance(recorded, dict) else {}
    current = installed_versions()
    if "onnxruntime" in recorded and find_spec("onnxruntime"):
        current = current | {"onnxruntime": import_module("onnxruntime").__version__}
    for name, version in current.items():
        if name not in recorded:
            return f"no version of {name} was recorded"
        if recorded[name] != version:
            return f"{name} was {recorded[name]}, and is now {version}"
    if not kernel_version.keys() <= recorded.keys():
        return "no fingerprint of the kernel's code was recorded"
    if any(recorded[name] != value for name, value in kernel_version.items()):
        return "the kernel's code has changed"
    return None
