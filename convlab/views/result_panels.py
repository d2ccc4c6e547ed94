"""Lays out a result's planes as heatmap panels, with its tensor's name and axes."""

from math import prod
from typing import Any

from convlab.problem.geometry import Shape
from convlab.problem.row import Row
from convlab.views.heatmap import HeatmapAxis, Panel, Scale
from convlab.views.heatmap_data import Plane, drawn_shape


class ResultPanels:
    def __init__(self, row: Row) -> None:
        spec = row.case.result(row.settings)
        self.tensor, self.leading = spec.name, drawn_shape(spec.shape)[:-2]
        self._is_row = len(spec.shape) == 1
        # In these views a slice is any plane, so the third spatial axis goes by its other name.
        names = [
            "depth" if name == "slice" else name
            for name in ("", "", *spec.axes)[-max(len(spec.axes), 3) :]
        ]
        self._axes = HeatmapAxis(names[-2]), HeatmapAxis(names[-1])
        self._leading_axes = HeatmapAxis(", ".join(names[:-3])), HeatmapAxis(names[-3])

    @property
    def has_several_slices(self) -> bool:
        return prod(self.leading) > 1

    def name(self, *index: object) -> str:
        if self._is_row:
            last = str(index[-1]).replace("{}", "{column}")
            return f"{self.tensor}[{last}]" if index[1:] else self.tensor
        return f"{self.tensor}[{', '.join(map(str, index))}]"

    def of_slice(self, name: str, plane: Plane, scale: Scale, at: Shape, **more: Any) -> Panel:
        return Panel(name, plane, scale, self._axes, index=self.name(*at, "{}"), **more)

    def of_projection(self, name: str, plane: Plane, scale: Scale, **more: Any) -> Panel:
        index = self.name(*(":" if size > 1 else 0 for size in self.leading), "{}")
        return Panel(name, plane, scale, self._axes, index=index, **more)

    def of_slices(self, name: str, plane: Plane, scale: Scale, **more: Any) -> Panel:
        naming = {"index": self.name("{}", ":", ":"), "rows_of": self.leading[:-1]}
        more = {"group": "slices", "height": 110, **naming, **more}
        return Panel(name, plane, scale, self._leading_axes, **more)
