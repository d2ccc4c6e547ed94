"""A notebook is a list of text cells and live views. The lessons are notebooks too."""
