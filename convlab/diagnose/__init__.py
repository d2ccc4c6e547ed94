"""Finds where, when and why a kernel fails, and its smallest failing case, from its outputs alone."""
