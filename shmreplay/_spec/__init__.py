"""What a buffer is, apart from its rows: fields, options, and their encoding."""
