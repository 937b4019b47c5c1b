"""Where each tool keeps an episode's arrays."""
