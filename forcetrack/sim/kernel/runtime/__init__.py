"""Compile, cache and run machine code under XLA."""
