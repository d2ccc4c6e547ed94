"""The sweep language, presets, links, and which reader a SWEEP needs."""
