"""Reproducing the paper's table: its protocols, their runs and the comparison."""
