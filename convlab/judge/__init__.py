"""From a kernel's output to a verdict: inputs, budget, probes."""
