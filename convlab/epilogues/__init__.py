"""The steps that follow a convolution's sum. Each file but `functions` holds one `Epilogue`."""

from convlab.epilogues.activations import Activation
from convlab.epilogues.bias import Bias
from convlab.epilogues.channel_scale import ChannelScale
from convlab.epilogues.residual import Residual

EPILOGUES = (ChannelScale(), Bias(), Residual(), Activation())
"""In the order of activation(sum · scale + bias + residual)."""
FUSED_FIELDS = ("leaky_slope", "channel_scale", "residual")
"""The fields that they have beside `bias` and `activation`."""
