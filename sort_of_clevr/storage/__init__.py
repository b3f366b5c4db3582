"""Sort-of-CLEVR in files: our .npz, and the common generator's pickle."""
