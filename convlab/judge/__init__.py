"""Judges the output of a kernel: chooses inputs, sets error budgets and gives a verdict."""
