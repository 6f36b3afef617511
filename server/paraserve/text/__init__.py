"""Tokens to readable text."""
