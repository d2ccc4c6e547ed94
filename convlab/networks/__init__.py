"""Audits a whole network on its real data, and names the layer that costs its output most."""
