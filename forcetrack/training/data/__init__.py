"""Measured recordings. Imports no JAX."""
