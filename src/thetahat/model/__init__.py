"""From model text to a Model, and from a Model and a table to a likelihood."""
