"""Reads, writes, resumes and compares result files."""
