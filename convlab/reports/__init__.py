"""Writes a run as a report: HTML with its pictures, Markdown for a pull request, or JUnit."""
