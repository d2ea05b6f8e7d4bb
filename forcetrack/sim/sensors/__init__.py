"""What can be measured of a state or a record."""
