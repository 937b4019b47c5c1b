"""Filling a buffer from environments. Gymnasium is imported only once it is needed."""
