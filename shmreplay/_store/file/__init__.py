"""Segments in files of the user's."""
