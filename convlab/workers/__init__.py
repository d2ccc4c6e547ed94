"""Runs tasks in worker processes or on a cluster. It knows nothing of convolution."""
