"""Defines the exception that carries a broken rule from a kernel's call to the judge."""

from typing import Any

from convlab.findings.finding import Finding
from convlab.findings.text import finding_text


class ViolationError(Exception):
    """A kernel broke a rule, whatever its numbers are. The verdict is `wrong`."""

    def __init__(self, finding: Finding, values: Any = None) -> None:
        """`values` is the kernel's result, where that shows the place of the fault."""
        super().__init__(finding_text(finding))
        self.finding, self.values = finding, values
        self.inputs: Any = None
        """The judge adds the inputs that showed it, where those are not the row's own."""
