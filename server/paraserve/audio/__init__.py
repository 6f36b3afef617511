"""Bytes to 16 kHz mono floats, and voice activity."""
