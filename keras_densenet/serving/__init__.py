"""Export for serving. A format's module has `write` and `load`, and runs in TensorFlow."""
