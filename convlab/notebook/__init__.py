"""Notebooks: cells of text and live views, the lessons that ship as such, and their exports."""
