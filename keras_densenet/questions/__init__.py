"""The task of answering a user's own questions about images."""
