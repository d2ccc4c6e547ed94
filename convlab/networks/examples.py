"""The small built-in network, healthy or with a planted numerical problem."""

from collections import OrderedDict

import numpy as np
import torch
from torch import Tensor, nn

_OVERFLOW_GAIN = 40_000
_CANCELLATION_OFFSET = 3


class OnePassNorm(nn.Module):
    """Normalizes each plane, with its variance taken as mean(x²) - mean(x)²."""

    def forward(self, x: Tensor) -> Tensor:
        mean = x.mean((2, 3), keepdim=True)
        variance = (x * x).mean((2, 3), keepdim=True) - mean * mean
        return (x - mean) * (variance.abs() + 1e-5).rsqrt()


class Residual(nn.Sequential):
    def forward(self, input: Tensor) -> Tensor:
        return torch.relu(input + super().forward(input))


def example_network(variant: str, picture: np.ndarray) -> nn.Module:
    """Returns a classifier with seeded weights, whose batch norms are fitted to a picture.

    The variants compute the same function, since a norm undoes what is planted before it.
    """
    with torch.random.fork_rng([]), torch.no_grad():
        torch.default_generator.manual_seed(0)
        wide, shifted = nn.Conv2d(8, 16, 3, 2, 1, bias=False), nn.Conv2d(16, 16, 3, 2, 1)
        block = OrderedDict[str, nn.Module](
            conv=nn.Conv2d(16, 16, 3, padding=1, bias=False), norm=nn.BatchNorm2d(16, momentum=1)
        )
        layers = OrderedDict[str, nn.Module](
            conv1=nn.Conv2d(1, 8, 3, padding=1, bias=False),
            norm1=nn.BatchNorm2d(8, momentum=1),
            relu1=nn.ReLU(),
            conv2=wide,
            norm2=nn.BatchNorm2d(16, momentum=1),
            relu2=nn.ReLU(),
            block=Residual(block),
            conv3=shifted,
            norm3=OnePassNorm(),
            relu3=nn.ReLU(),
            pool=nn.MaxPool2d(2),
            flatten=nn.Flatten(),
            classes=nn.Linear(16 * (picture.shape[-2] // 8) * (picture.shape[-1] // 8), 10),
        )
        wide.weight *= _OVERFLOW_GAIN if variant == "overflow" else 1
        assert shifted.bias is not None
        shifted.bias.fill_(_CANCELLATION_OFFSET if variant == "cancellation" else 0)
        network = nn.Sequential(layers)
        network(torch.tensor(picture))
    return network.eval()
