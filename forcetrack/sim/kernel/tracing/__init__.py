"""Functions as jaxprs, and the primitives that the compiler knows."""
