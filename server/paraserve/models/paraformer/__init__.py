"""Paraformer, offline and streaming."""
