"""The kernels that convlab can test by name. Importing this package imports no torch.

A backend is a module here with a `KERNEL`: see `kernels.call.Kernel`. Modules whose names start
with an underscore hold what backends share.
"""

import pkgutil
from collections.abc import Collection
from functools import cache

from convlab.backends.faults import FAULTS
from convlab.problem.settings import names_code
from convlab.text.errors import ConvlabError, hint, shown

EXTERNAL = "external"
"""The `backend` of results that were computed outside convlab, and judged by `convlab compare`."""
COMPILE_SECONDS = {"torch_compile": 5.0, "jax": 0.1}
"""About how long a backend compiles for each row, which estimates and timeouts allow for."""


@cache
def backend_names() -> tuple[str, ...]:
    modules = [module.name for module in pkgutil.iter_modules(__path__) if not module.ispkg]
    modules = [name for name in modules if not name.startswith("_")]
    return (*sorted(modules, key=lambda name: (not name.startswith("torch"), name)), *FAULTS)


def check_backend(name: str, kernels: Collection[str]) -> None:
    """Raises unless a name is a built-in backend, or one of the user's `kernels`."""
    if name in kernels or name in backend_names():
        return
    if name == EXTERNAL:
        raise ConvlabError(
            f"these rows have backend = {EXTERNAL}: their results were computed outside convlab, "
            "which cannot run that kernel again. To run a kernel on their cases, choose a backend, "
            "as in --backend FILE.py:FUNCTION"
        )
    if names_code(name):
        raise ConvlabError(
            f"the backend {shown(name)} names code, which a sweep, a link or a file may not load. "
            "If you trust it, give it with --backend, with convlab app --kernel, or in Python"
        )
    known = ", ".join(name for name in backend_names() if name not in FAULTS)
    raise ConvlabError(
        f"there is no backend {shown(name)}."
        + (
            hint(name, backend_names())
            or f" Choose from {known}, fault_NAME, FILE.py:FUNCTION or FILE.c:FUNCTION"
        )
    )
