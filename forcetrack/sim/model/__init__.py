"""A scene, its parameters and its state."""
