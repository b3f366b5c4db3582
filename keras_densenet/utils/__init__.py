"""Plumbing that knows nothing of DenseNets."""
