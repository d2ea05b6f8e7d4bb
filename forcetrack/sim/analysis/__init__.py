"""Checks of gradients, and the linearised scene."""
