"""Adapters for other libraries. Each is an optional extra, and nothing imports them."""
