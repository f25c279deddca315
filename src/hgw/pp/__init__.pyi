from ._lift import lift_hypergraph as lift_hypergraph
