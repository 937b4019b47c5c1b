"""Named arrays in files of common kinds. They know nothing of episodes."""
