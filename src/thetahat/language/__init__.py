"""From the model text and a table to a `Model` and its `Data`."""
