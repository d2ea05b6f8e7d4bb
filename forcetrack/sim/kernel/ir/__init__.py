"""The graph of scalar operations."""
