"""The steps that follow a convolution's sum. Each file holds one `Epilogue`."""

from convlab.epilogues.activations import Activation
from convlab.epilogues.bias import Bias

BIAS, ACTIVATION = Bias(), Activation()
