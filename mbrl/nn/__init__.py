"""Networks, normalisers and the optimiser."""
