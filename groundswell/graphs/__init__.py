"""Graph algorithms on sparse adjacency matrices, shared by several subjects."""
