"""One module for each command. None imports Keras until it runs."""
