"""Other tools' data sets."""
