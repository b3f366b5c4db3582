"""Image classification: fine-tuning, prediction, metrics and Grad-CAM."""
