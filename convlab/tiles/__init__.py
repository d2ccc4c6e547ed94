"""Tiles: how outputs are cut up, and the exact algebra of Winograd's."""
