"""Reads published weights, builds graphs from them, verifies those and caches them."""
