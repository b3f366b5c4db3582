"""The `keras-densenet` command. It parses, calls the packages and prints."""
