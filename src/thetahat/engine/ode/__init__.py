"""Solutions of ordinary differential equations, as nodes of the graph."""
