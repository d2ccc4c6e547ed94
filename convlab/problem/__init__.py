"""What is to be computed and how: cases, settings, rows, and the geometry of an axis."""
