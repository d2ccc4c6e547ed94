"""One file for each family of operators. Importing this package registers each file's `FAMILY`."""

import pkgutil
from importlib import import_module

from convlab.problem.operator import OPERATORS

# Menus and messages list the commonest first.
_FIRST = ("conv", "pool", "adaptive_pool", "winograd")

for _name in dict.fromkeys([*_FIRST, *(module.name for module in pkgutil.iter_modules(__path__))]):
    OPERATORS.update((one.name, one) for one in import_module(f"{__name__}.{_name}").FAMILY)
