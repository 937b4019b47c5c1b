"""Other tools' recordings."""
