"""Collision detection: from poses to contact points."""
