"""Saving and loading. Everything here streams, so that memory does not grow with the buffer."""
