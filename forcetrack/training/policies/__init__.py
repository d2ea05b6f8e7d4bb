"""Make and tune the controllers that a task asks for."""
