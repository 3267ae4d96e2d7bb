"""Start values, in the units of the data."""
