"""Differentiable rigid-body contact, and controllers that track contact forces."""
