"""Reads and writes files of rows and other tools' formats."""
