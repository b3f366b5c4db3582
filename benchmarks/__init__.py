"""Our models against their peers, side by side. Run `make benchmark`."""
