"""LiteRT's reference kernels, whose integer results TFLite Micro and CMSIS-NN are held to."""

from convlab.backends.litert import kernel_with

KERNEL = kernel_with("BUILTIN_REF")
