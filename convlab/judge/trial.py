"""Calls the kernel of one row on any inputs."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace

from torch import Tensor

from convlab.findings.violation import ViolationError
from convlab.judge.evidence import wrong_dtype, wrong_form
from convlab.judge.inputs import InputMaker, Inputs
from convlab.judge.references import ReferenceCache, References
from convlab.kernels.call import Call, Kernel
from convlab.kernels.execute import KernelResult, device_for, execute
from convlab.kernels.guards import fenced, fenced_call
from convlab.kernels.layout import torch_dtype
from convlab.problem.case import Case
from convlab.problem.settings import Settings
from convlab.reference.workspace import workspace_for


class Trial:
    def __init__(
        self,
        case: Case,
        settings: Settings,
        kernel: Kernel,
        cache: ReferenceCache | None = None,
        heartbeat: Callable[[], None] = lambda: None,
    ) -> None:
        """`heartbeat` is called between steps, so that a long check is not taken for a hang."""
        kernel = kernel.for_settings(settings)
        self.case, self.settings, self.kernel, self.heartbeat = case, settings, kernel, heartbeat
        self.direction, self.device = settings.direction, device_for(settings, kernel)
        ws = workspace_for(self.device)
        self.inputs = InputMaker(case, settings, self.device, ws)
        self.references = References(case, settings, ws, cache, heartbeat)

    def run(
        self,
        inputs: Inputs,
        warm: bool = False,
        name_kernels: bool = False,
        poisoned: bool = True,
        dense: Collection[str] = (),
    ) -> KernelResult:
        """Calls the kernel. Raises ViolationError if it breaks a rule of the interface.

        `dense` names the operands, or `out`, for which the setting `buffers` is ignored.
        """

        def settings_of(name: str) -> Settings:
            return replace(self.settings, buffers="dense") if name in dense else self.settings

        def call(tensors: Mapping[str, Tensor]) -> KernelResult:
            self.heartbeat()
            given = Call(
                self.case, settings_of("out"), tensors, quant=inputs.quant, is_repeat=not poisoned
            )
            return execute(self.kernel, given, warm, name_kernels)

        if self.kernel.guarded or self.settings.buffers != "dense":
            copies = {
                name: fenced(spec, settings_of(name), self.device).as_input(
                    inputs.tensors[name], spec.poison if poisoned else 0
                )
                for name, spec in self.inputs.specs.items()
            }
            result = fenced_call(call, inputs.tensors, copies)
        else:
            result = call(inputs.tensors)
        check_form(self.case, self.settings, result)
        return result

    def result(self, inputs: Inputs) -> KernelResult | None:
        """Calls the kernel for a picture or a diagnosis. Returns None if it gives no values."""
        try:
            return self.run(inputs)
        except ViolationError as error:
            return None if error.values is None else KernelResult(error.values)


def check_form(case: Case, settings: Settings, result: KernelResult) -> None:
    """Raises ViolationError unless a result has the right shape, dtype and indices."""
    if finding := wrong_form(case, settings.direction, result.values, result.indices):
        raise ViolationError(finding)
    spec = case.result(settings)
    if result.values.dtype != torch_dtype(spec):
        raise ViolationError(wrong_dtype(spec.name, result.values.dtype, spec.format.storage))
