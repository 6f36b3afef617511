"""Queues, batches and admission. This layer knows lengths, not models."""
