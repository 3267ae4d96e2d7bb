"""The expected Fisher information of a sum over rows."""
