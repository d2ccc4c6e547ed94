"""Calls a function on rows in worker processes: progress, cancel, result files."""
