"""Says how a weight's array changes between Keras and the order that PyTorch and ONNX share."""

from typing import NamedTuple

from convlab.formats.keras import weight_order
from convlab.problem.case import Case
from convlab.problem.geometry import Shape


class KerasWeight(NamedTuple):
    shape: Shape
    to_keras: str
    """NumPy code that makes it from PyTorch's `weight`."""
    from_keras: str


def keras_weight(case: Case, is_depthwise_layer: bool) -> KerasWeight:
    """Describes the weight of a `Conv` layer, or of a `DepthwiseConv`, which splits the last axis."""
    order, shape = weight_order(case), case.weight_shape or ()
    plain, back = tuple(shape[dim] for dim in order), tuple(map(order.index, range(len(order))))
    if not is_depthwise_layer:
        return KerasWeight(plain, f"weight.transpose{order}", f"weight.transpose{back}")
    split = (*case.kernel, case.channels, case.out_channels // case.channels)
    return KerasWeight(
        split, f"weight.transpose{order}.reshape{split}", f"weight.reshape{plain}.transpose{back}"
    )
