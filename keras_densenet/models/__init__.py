"""The model builders, pretrained weights, and what a built model takes and returns."""
