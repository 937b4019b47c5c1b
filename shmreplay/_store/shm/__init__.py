"""Segments in shared memory."""
