"""From a jaxpr to the graph."""
