"""Task files and their schema. Imports no JAX."""
