"""The laws of contacts, limits, friction and equalities."""
