"""Names the workers' runtime without importing torch."""

from convlab.workers.launch import Runtime


def load_runtime() -> Runtime:
    from convlab.runner.warm_up import TorchRuntime

    return TorchRuntime()
