"""Kernels as JAX primitives, with their derivatives and fused loops."""
