"""Contact between any two convex shapes, from their support functions."""
