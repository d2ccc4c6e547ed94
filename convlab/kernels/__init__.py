"""The code under test: how it is loaded, called, guarded and identified."""
