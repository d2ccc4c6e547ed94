"""Works out a cell's sliders, toggles and choices, and what moving one does to the cell."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import fields, replace
from typing import Any, Literal, NamedTuple, get_args, get_origin

from convlab.backends import backend_names
from convlab.notebook.cells import Cell
from convlab.problem.case import shortest
from convlab.problem.fields import DEFAULTS, FIELDS
from convlab.problem.geometry import axis_names
from convlab.problem.operator import OPERATORS
from convlab.problem.row import PLAIN_WORDS, statements
from convlab.problem.settings import (
    DEVICES,
    OPTIONAL_SETTINGS,
    SETTING_CHOICES,
    SETTING_RANGES,
    SETTINGS,
    ZERO_POINTS,
    Settings,
)
from convlab.sweeps.case_edits import edited, first_values, is_possible
from convlab.sweeps.statements import assign
from convlab.sweeps.sweep import Sweep
from convlab.sweeps.typed_lists import expanded
from convlab.text.errors import ConvlabError, hint, shown
from convlab.text.values import spelled, to_rank, typed
from convlab.tiles.winograd import typed_points
from convlab.views.registry import View, find
from convlab.views.verdicts import ALWAYS_NAMED

_CASE = "case."
"""The prefix of a case's field that has the name of one of the view's parameters."""
_AXES = axis_names(3)
_LABELS = {"sweep": "sweep text", "x": "x axis", "y": "y axis"}
_MOST_OPTIONS = 200
_WITHOUT_CONTROLS = (
    "flags",
    "sweep",
    "upload",
    "image",
    "input",
    "original",
    "part",
    "sort",
    "first",
    "depth",
    "framework",
)
_FREE = ("backend", "dtype", "device", "layout", "fill", "seed", *OPTIONAL_SETTINGS)
"""The settings that go with any case."""
_USUAL_FIELDS = ("kernel", "out_size", "stride", "padding")
_SETTING_OPTIONS = {**SETTING_CHOICES, "device": DEVICES}


class Control(NamedTuple):
    name: str
    value: str
    options: tuple[str, ...]
    """Its values, as text. It has none if it is a box to type in."""
    is_declared: bool = False
    """Whether the cell's author listed its values."""

    @property
    def label(self) -> str:
        return _LABELS.get(self.name, self.name.removeprefix(_CASE))

    @property
    def kind(self) -> Literal["text", "toggle", "slider", "choice"]:
        if set(self.options) == {"false", "true"}:
            return "toggle"
        if self.options[1:] and all(re.fullmatch(r"-?[0-9]+", one) for one in self.options):
            return "slider"
        return "choice" if self.options else "text"


def _view(cell: Cell) -> View:
    return find(cell.view or "")


def _sweep(cell: Cell) -> str:
    return cell.params.get("sweep", _view(cell).defaults["sweep"])


def _case_values(cell: Cell) -> dict[str, Any]:
    """Returns the values of the cell's case, or none if it has no case that can be read."""
    if "sweep" in _view(cell).names:
        with suppress(ConvlabError):
            return first_values(_sweep(cell))
    return {}


def _rank(values: Mapping[str, Any]) -> int:
    size = values.get("size")
    return min(len(size), 3) if isinstance(size, tuple) and size else 1


def usual_controls(cell: Cell) -> list[str]:
    """Names the controls that suit a cell: its view's parameters, and its case's main fields."""
    view, values = _view(cell), _case_values(cell)
    own = [name for name in view.defaults if name not in _WITHOUT_CONTROLS]
    if view.page == "sweep":
        settings = [name for name in SETTINGS if name in ALWAYS_NAMED or name in cell.params]
        return [*settings, *own, "sweep"]
    if not (operator := OPERATORS.get(values.get("op", ""))):
        return own
    names = [name for name in _USUAL_FIELDS if name in operator.fields]
    names += ["backend", "dtype"] if "upload" in view.names else []
    names += [name for name in values if name not in ("op", "size", "label", "count", "points")]
    axes = [name for name in axis_names(_rank(values)) if name != "depth"]
    if view.name == "picture":
        axes, names = [], [name for name in names if name in ("stride", "dilation", "padding")]
    return [*axes, *(_CASE + n if n in view.names else n for n in dict.fromkeys(names)), *own]


def _declarations(cell: Cell) -> dict[str, tuple[str, ...]]:
    """Returns each control's name, with the values that the author has listed."""
    if cell.controls is None:
        has_text = "sweep" in _view(cell).names and "sweep" in cell.params
        return dict.fromkeys([*usual_controls(cell), *(["sweep"] if has_text else [])], ())
    declared: dict[str, tuple[str, ...]] = {}
    # A comma after a list of values ends it, if another NAME = follows.
    listed = re.sub(r"(=[^=;\n]*?),(?=\s*[\w.]+\s*=)", r"\1;", cell.controls)
    for part in re.split(r"[;\n]", listed):
        names, _, values = part.partition("=")
        for name in names.replace(",", " ").split():
            declared[name] = tuple(expanded(values, _MOST_OPTIONS))
    return declared


def _text(name: str, value: Any) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    is_flat = isinstance(value, tuple) and value and all(type(item) is int for item in value)
    if is_flat and name != "points":
        value = shortest("", value)
        return "x".join(map(str, value)) if isinstance(value, tuple) else str(value)
    return spelled(value)


def _numbers(least: int, most: int, current: str) -> list[str]:
    """Returns every number of a short range, and powers of two where the current one is large."""
    largest = max(most, 2 * int(current) if current.isdecimal() else 0)
    numbers = [*range(least, min(largest, 32) + 1), *(2**n for n in range(6, largest.bit_length()))]
    return list(map(str, numbers))


def _field_options(name: str, current: str) -> Iterable[str]:
    if name == "backend":
        return backend_names()
    if name in _SETTING_OPTIONS:
        return _SETTING_OPTIONS[name]
    if name in SETTING_RANGES:
        return () if name in ZERO_POINTS else map(str, SETTING_RANGES[name])
    if name in (*_AXES, "size", "seed"):
        return _numbers(0 if name == "seed" else 1, 16, current)
    if name == "padding":
        return ("0", "1", "2", "3", "same")
    field = FIELDS[name]
    if field.kind in ("flag", "choice"):
        return field.choices or ("false", "true")
    return () if name == "points" else _numbers(0 if name == "output_padding" else 1, 7, current)


def _control(cell: Cell, name: str, declared: tuple[str, ...]) -> Control:
    view, field_name = _view(cell), name.removeprefix(_CASE)
    options: Iterable[str] = ()
    if name in view.defaults and name != "flags":
        value = cell.params.get(name, str(view.defaults[name]))
        (item,) = (item for item in fields(view.params) if item.name == name)
        if item.type is int and item.metadata["least"] >= 0:
            least = item.metadata["least"]
            options = map(str, range(least, min(item.metadata["most"], least + 31) + 1))
        elif get_origin(item.type) is Literal:
            options = get_args(item.type)
    elif name in view.names:
        value = cell.params.get(name, "")
        options = ["", *_field_options(name, value)]
    elif "sweep" in view.names and field_name in (*FIELDS, *SETTINGS, *_AXES):
        values = _case_values(cell)
        defaults = DEFAULTS | vars(Settings()) | {"out_channels": values.get("channels", 1)}
        sides = to_rank(values.get("size", 1), 3)
        value = _text(
            field_name, (dict(zip(_AXES, sides, strict=True)) | defaults | values)[field_name]
        )
        options = _field_options(field_name, value)
    else:
        known = [*view.names, *((*FIELDS, *SETTINGS, *_AXES) if "sweep" in view.names else ())]
        raise ConvlabError(
            f"{view.name} has nothing called {shown(name)} to control.{hint(name, known)}"
        )
    offered = list(declared or options)
    control = Control(
        name, value, tuple(dict.fromkeys([*offered, value] if offered else ())), bool(declared)
    )
    if control.kind == "slider":
        return control._replace(options=tuple(sorted(control.options, key=int)))
    return control


def with_value(cell: Cell, name: str, text: str) -> Cell:
    """Returns the cell after one of its controls has been set."""
    view = _view(cell)
    if name in view.names:
        return replace(cell, params={**cell.params, name: text})
    name, values = name.removeprefix(_CASE), first_values(_sweep(cell))
    value, rank = typed(text) if text else None, _rank(values)
    if name in _AXES:
        sides = dict(zip(_AXES, to_rank(values.get("size", 1), 3), strict=True)) | {name: value}
        name, value = "size", tuple(sides.values())[-rank:]
    elif name == "size":
        value = to_rank(value, rank)
    if view.page == "sweep":
        source = "" if value is None else spelled(value, PLAIN_WORDS)
        sweep = assign(Sweep(_sweep(cell)).text, 0, name, source)
    else:
        sweep = statements(edited(values, **{name: value}))
    return replace(cell, params={**cell.params, "sweep": sweep})


def _check_listed_values(cell: Cell) -> None:
    """Raises if a control lists what is neither a number nor one of the words that it takes."""
    for name, values in _declarations(cell).items():
        usual = _control(cell, name, ()).options if values else ()
        for value in values if usual else ():
            is_read = value in usual or not isinstance(typed(value), str)
            if not is_read and not is_possible_cell(with_value(cell, name, value)):
                raise ConvlabError(f"{name} cannot be {shown(value)}.{hint(value, usual)}")


def is_possible_cell(cell: Cell) -> bool:
    """Says whether the cell's parameters go together, as far as can be told without drawing it."""
    view = _view(cell)
    try:
        params = view.read(cell.params)
        if view.page == "winograd" and view.name != "points":
            typed_points(params.points, params.m, params.r)
        return "sweep" not in view.names or is_possible(first_values(params.sweep))
    except ConvlabError:
        return False


def all_controls(cell: Cell) -> list[Control]:
    """Returns a cell's controls with all their values, including those that clash with the others'."""
    return [_control(cell, name, values) for name, values in _declarations(cell).items()]


def controls_of(cell: Cell) -> list[Control]:
    """Returns a cell's controls. While the cell is possible, each offers only what keeps it so."""
    controls = all_controls(cell)
    if not is_possible_cell(cell):
        return controls

    def possible(control: Control) -> Control:
        options = (
            one for one in control.options if is_possible_cell(with_value(cell, control.name, one))
        )
        return control._replace(options=tuple(options)) if control.name not in _FREE else control

    return list(map(possible, controls))


def check_cell(cell: Cell) -> None:
    """Raises if a view cell has a line that means nothing."""
    for line in cell.unread:
        raise ConvlabError(f"the line {shown(line)} is left out, since it is not NAME: VALUE")
    names = _view(cell).names
    for name in (name for name in cell.params if name not in names):
        known = [*names, "title", "controls", "question", "answer"]
        advice = hint(name, known) or f" It has {', '.join(known)}."
        raise ConvlabError(
            f"{shown(name)} is left out, since {cell.view} has no such parameter.{advice}"
        )
    _check_listed_values(cell)
