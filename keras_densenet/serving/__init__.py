"""Export for serving. A format's module has `write(model, path)` and `load(path)`, in TensorFlow."""
