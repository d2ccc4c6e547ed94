"""Reads layers as they stand in source code, and translates them between frameworks."""
