"""The front doors. Each translates a protocol and nothing more."""
