"""Our own formats: writing, reading and restoring them."""
