"""Every figure in docs/speed.md and docs/faults.md. Run `python -m benchmarks [PART ...]`."""
