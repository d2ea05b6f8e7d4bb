"""The constraint solver and its linear algebra."""
