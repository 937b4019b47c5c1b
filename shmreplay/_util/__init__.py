"""Helpers that know nothing of buffers."""
