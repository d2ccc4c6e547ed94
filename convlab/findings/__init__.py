"""Holds what the judge and the diagnosis find as data, and turns it into sentences."""
