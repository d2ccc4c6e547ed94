"""A small, correct convolution in each language, for a user to start from."""

from pathlib import Path

FILE_NAMES = {"torch": "mine.py", "numpy": "mine.py", "c": "mine.c"}


def starter(language: str) -> str:
    return Path(__file__).with_name(f"{language}.txt").read_text(encoding="utf-8")
