"""Runs a kernel in C or C++ as a program of its own, here or through any command."""

from pathlib import Path

HEADER = Path(__file__).with_name("convlab.h")
