"""Carrying a network's weights from a learner to its actors."""
