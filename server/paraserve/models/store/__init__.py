"""Finds a model's files: the catalogue, the hubs and folders."""
