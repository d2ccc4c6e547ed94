"""Registers the views. A module in `catalog` adds one with `@view`."""

import importlib
import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from functools import cache
from typing import TYPE_CHECKING, Any, Literal, get_args, get_origin

from convlab.problem.settings import SETTINGS
from convlab.sweeps.links import Link
from convlab.text.errors import ConvlabError, hint, shown
from convlab.text.values import choice, typed, whole
from convlab.views.markup import Html

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

    from convlab.views.lab import Lab


def bounded(default: int, least: int, most: int) -> Any:
    """Declares a whole-number parameter."""
    return field(default=default, metadata={"least": least, "most": most})


@dataclass(frozen=True)
class View:
    name: str
    title: str
    page: str
    params: type
    function: Callable[[Any, "Lab"], "Html | Figure"]

    @property
    def defaults(self) -> dict[str, Any]:
        return {item.name: item.default for item in fields(self.params)}

    def read(self, given: Mapping[str, str]) -> Any:
        """Parses a link's parameters into this view's, and ignores those of other views."""
        values: dict[str, Any] = {}
        for item in fields(self.params):
            if item.name == "flags":
                values["flags"] = tuple((name, given[name]) for name in SETTINGS if given.get(name))
            elif (text := given.get(item.name)) is None:
                continue
            elif item.type is int:
                values[item.name] = whole(item.name, typed(text), **item.metadata)
            elif get_origin(item.type) is Literal:
                values[item.name] = choice(item.name, text, get_args(item.type))
            else:
                values[item.name] = text
        return self.params(**values)

    @property
    def names(self) -> list[str]:
        """Returns the names of the link parameters that this view reads."""
        names = [name for name in self.defaults if name != "flags"]
        return [*names, *SETTINGS] if "flags" in self.defaults else names

    def select_params(self, given: Mapping[str, str]) -> dict[str, str]:
        return {name: text for name, text in given.items() if name in self.names}

    def draw(self, given: Mapping[str, str], lab: "Lab") -> "Html | Figure":
        return self.function(self.read(given), lab)

    def link(self, given: Mapping[str, str]) -> Link:
        """Returns the link to the page where the view has its controls."""
        return Link(self.page, {"view": self.name, **self.select_params(given)})


_views: dict[str, View] = {}


def view[Draw: Callable[..., "Html | Figure"]](
    name: str, title: str, page: str
) -> Callable[[Draw], Draw]:
    """Registers a function of (params, lab), where params is a frozen dataclass with defaults."""

    def register(function: Draw) -> Draw:
        params = function.__annotations__["params"]
        _views[name] = View(name, title, page, params, function)
        return function

    return register


@cache
def views() -> Mapping[str, View]:
    catalog = importlib.import_module("convlab.views.catalog")
    for module in pkgutil.iter_modules(catalog.__path__):
        importlib.import_module(f"{catalog.__name__}.{module.name}")
    return _views


def find(name: str) -> View:
    if name not in views():
        raise ConvlabError(f"there is no view {shown(name)}.{hint(name, views())}")
    return views()[name]


def titles(*names: str) -> dict[str, str]:
    return {name: find(name).title for name in names}
