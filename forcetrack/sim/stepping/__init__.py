"""The integrator: one time step of one world."""
