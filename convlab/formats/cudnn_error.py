"""Reads what torch prints when cuDNN fails: a snippet that repeats the call, and its descriptors."""

import re
from dataclasses import dataclass, field
from typing import Any

from convlab.formats.imports import Import
from convlab.problem.case import Case
from convlab.problem.geometry import Shape
from convlab.text.errors import ConvlabError, plural, shown

NAME = "torch's cuDNN error"

_LIST = r"\[[0-9, ]{1,200}+\]"
_LAYER = (
    rf"net = torch\.nn\.Conv[123]d\((?P<channels>[0-9]{{1,18}}), (?P<filters>[0-9]{{1,18}}), "
    rf"kernel_size=(?P<kernel>{_LIST}), padding=(?P<padding>{_LIST}), stride=(?P<stride>{_LIST}), "
    rf"dilation=(?P<dilation>{_LIST}), groups=(?P<groups>[1-9][0-9]{{0,17}})\)"
)
# Parts are found wherever they stand, since logs put prefixes on lines and forums join lines.
_PART = re.compile(
    r"\b(?:torch\.backends\.cudnn\.allow_tf32 = (?P<tf32>True|False)"
    rf"|data = torch\.randn\((?P<shape>{_LIST}), dtype=torch\.(?P<dtype>\w++)"
    r"(?P<channels_last>[^()\n]{0,80}+\)\.to\(memory_format=torch\.channels_last)?"
    rf"|{_LAYER}"
    r"|(?P<header>ConvolutionParams)(?![\w&*:])"
    r"|(?P<tensor>input|output|weight): (?:Tensor|Filter)Descriptor"
    r"|(?P<pass>Forward|Backward data|Backward filter) algorithm:"
    r"|grad_(?P<gradient>input|weight): (?:0x)?[0-9A-Fa-f]{6}"
    r"|(?P<key>\w{1,13}+) = (?P<value>\[[^\[\]\n]{0,200}+\]|-?[0-9]++(?:, ?-?[0-9]++)*+|\(unknown|\w++))"
)
_KEYS = {
    "parameters": (
        "memory_format",
        "data_type",
        "padding",
        "stride",
        "dilation",
        "groups",
        "allow_tf32",
    ),
    "input": ("dimA", "strideA"),
    "output": ("dimA",),
    "weight": ("dimA", "tensor_format"),
}
_DIRECTIONS = {
    "Forward": "forward",
    **dict.fromkeys(("Backward data", "input"), "backward_data"),
    **dict.fromkeys(("Backward filter", "weight"), "backward_weight"),
}
_COLOUR_CODE = re.compile(r"\x1b\[[0-9;]*+m")


@dataclass
class _Report:
    """The text of one error's values, by names such as `padding` and `input dimA`."""

    first_line: int
    last_line: int = 0
    snippet: dict[str, str] = field(default_factory=dict)
    block: dict[str, str] = field(default_factory=dict)
    sections: list[str] = field(default_factory=list)
    is_mixed: bool = False
    """Whether a value came twice and differed, as when two processes write to one log."""

    def record(self, name: str, value: str) -> None:
        self.is_mixed |= self.block.setdefault(name, value) != value

    def value(self, name: str) -> str | None:
        return self.block.get(name, self.snippet.get(name))

    def numbers(self, name: str) -> Shape:
        if (text := self.value(name)) is None:
            raise ConvlabError(f"the error has no {name}: it may be cut short or wrapped")
        return _numbers(name, text)


def is_format(text: str) -> bool:
    if "ConvolutionParams" in text and ("CUDNN_DATA_" in text or "dimA = " in text):
        return True
    if "data = torch.randn([" not in text:
        return False
    return "You can try to repro this exception" in text or re.search(_LAYER, text) is not None


def read(text: str, result: Import) -> None:
    text = _COLOUR_CODE.sub("", text)
    reports = _reports(text)
    for report in reports:
        with result.at([report.first_line]):
            result.add(_row_values(report, result))
    inside = {number for r in reports for number in range(r.first_line, r.last_line + 1)}
    lines = enumerate(text.split("\n"), 1)
    result.passed_over += sum(bool(line.strip()) for number, line in lines if number not in inside)


def _reports(text: str) -> list[_Report]:
    """Groups the parts into errors. Each has a snippet, a block of descriptors, or one and then the other."""
    reports: list[_Report] = []
    line, counted = 1, 0
    switches: dict[str, str] = {}
    for part in _PART.finditer(text):
        line, counted = line + text.count("\n", counted, part.start()), part.start()
        if part["tf32"]:
            switches = {"allow_tf32": part["tf32"].lower()}
            continue
        if part["shape"]:
            reports.append(_Report(line, snippet=switches | _input_values(part)))
            switches = {}
        elif part["kernel"]:
            if not reports or reports[-1].sections or "groups" in reports[-1].snippet:
                reports.append(_Report(line))
            reports[-1].snippet |= _layer_values(part)
        elif section := "parameters" if part["header"] else part["tensor"]:
            if not reports or _begins_another(section, reports[-1]):
                reports.append(_Report(line))
            reports[-1].sections.append(section)
        elif not (reports and reports[-1].sections and _take_value(part, reports[-1])):
            continue
        reports[-1].last_line = line
    return reports


def _begins_another(section: str, report: _Report) -> bool:
    return bool(report.sections) if section == "parameters" else section in report.sections


def _take_value(part: re.Match[str], report: _Report) -> bool:
    """Records a part, if it is one that the report's current section has."""
    section = report.sections[-1]
    if word := part["pass"] or part["gradient"]:
        report.record("direction", _DIRECTIONS[word])
    elif part["key"] in _KEYS[section]:
        name = part["key"] if section == "parameters" else f"{section} {part['key']}"
        report.record(name, part["value"])
    else:
        return False
    return True


def _input_values(part: re.Match[str]) -> dict[str, str]:
    """Returns what the snippet says of its input, in the block's words."""
    values = {"input dimA": part["shape"]}
    values["memory_format"] = "ChannelsLast" if part["channels_last"] else "Contiguous"
    # torch writes this for bfloat16, and for any other type that the snippet has no word for.
    is_named = part["dtype"] != "unsupported"
    return values | ({"data_type": f"CUDNN_DATA_{part['dtype'].upper()}"} if is_named else {})


def _layer_values(part: re.Match[str]) -> dict[str, str]:
    group_channels = int(part["channels"]) // int(part["groups"])
    weight = f"{part['filters']}, {group_channels}, {part['kernel'].strip('[]')}"
    values = {name: part[name] for name in ("padding", "stride", "dilation", "groups")}
    return values | {"weight dimA": weight, "in_channels": part["channels"]}


def _numbers(name: str, text: str) -> Shape:
    items = [item.strip() for item in text.strip("[]").split(",")]
    if not all(re.fullmatch(r"-?[0-9]{1,18}", item) for item in items):
        raise ConvlabError(f"{name} must be whole numbers, not {shown(text)}")
    return tuple(map(int, items))


def _row_values(report: _Report, result: Import) -> dict[str, Any]:
    if report.is_mixed:
        raise ConvlabError("the lines of two errors are mixed: give one process's lines alone")
    fields = _case_fields(report)
    if "output dimA" in report.block:
        printed, derived = report.numbers("output dimA"), Case(**fields).output_shape
        if printed != derived:
            raise ConvlabError(f"its output is {printed}, but its parameters give {derived}")
    settings = {"dtype": _dtype(report, result), "layout": _layout(report)}
    if "direction" not in report.block:
        result.remark(
            "An error that does not name its pass is read as forward. "
            "Give --direction to check the others."
        )
    return fields | settings | {"direction": report.block.get("direction", "forward")}


def _case_fields(report: _Report) -> dict[str, Any]:
    shape, weight = report.numbers("input dimA"), report.numbers("weight dimA")
    if (rank := len(shape) - 2) < 1 or len(weight) != len(shape):
        raise ConvlabError(
            f"its input is {shape} and its weight is {weight}, "
            "but they need the same number of axes, at least 3"
        )
    for name in sorted(report.snippet.keys() & report.block.keys()):
        if name in ("input dimA", "weight dimA", "padding", "stride", "dilation", "groups"):
            in_snippet = _numbers(name, report.snippet[name])
            if report.numbers(name)[: len(in_snippet)] != in_snippet:
                raise ConvlabError(f"the snippet and the descriptors after it differ in {name}")
    if int(report.snippet.get("in_channels", shape[1])) != shape[1]:
        raise ConvlabError(
            f"the snippet's layer takes {report.snippet['in_channels']} channels, but its input has {shape[1]}"
        )
    groups, *more = report.numbers("groups")
    if more or weight[1] * groups != shape[1]:
        raise ConvlabError(
            f"its weight {weight} with groups = {shown(report.value('groups'))} "
            f"does not take the input's {plural(shape[1], 'channel')}"
        )
    fields = {"op": "conv", "batch": shape[0], "channels": shape[1], "size": shape[2:]}
    fields |= {"out_channels": weight[0], "kernel": weight[2:], "groups": groups}
    for name in ("padding", "stride", "dilation"):
        # The block always lists three values, and fills those of absent axes with 0.
        values = report.numbers(name)
        if len(values) < rank or any(values[rank:]):
            raise ConvlabError(f"{name} {list(values)} does not fit an input of shape {shape}")
        fields[name] = values[:rank]
    return fields


def _dtype(report: _Report, result: Import) -> str:
    name = report.value("data_type") or ""
    if not name.startswith("CUDNN_DATA_"):
        raise ConvlabError("the error names no data type, such as data_type = CUDNN_DATA_HALF")
    dtype = result.dtype(
        "float16" if name == "CUDNN_DATA_HALF" else name.removeprefix("CUDNN_DATA_")
    )
    return "tf32" if dtype == "float32" and report.value("allow_tf32") == "true" else dtype


def _layout(report: _Report) -> str:
    """Returns the layout that the error names. Older versions show it only in the descriptors."""
    if named := report.block.get("memory_format"):
        is_last = named.startswith("ChannelsLast")
    elif named := report.block.get("weight tensor_format"):
        is_last = named == "CUDNN_TENSOR_NHWC"
    elif "input strideA" in report.block:
        strides = report.numbers("input strideA")
        is_last = strides[1:2] == (1,) and strides[-1] > 1
    else:
        is_last = report.snippet.get("memory_format") == "ChannelsLast"
    return "channels_last" if is_last else "channels_first"
