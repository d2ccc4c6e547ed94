"""Judges quantized rows, whose sums are exact and whose errors are counted in steps."""
