"""Whether the families suit the data, and what to write instead."""
