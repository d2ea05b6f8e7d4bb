"""Motion without constraints: poses, inertias and applied forces."""
