"""Starts a server: in one process, or as workers and engines under a supervisor."""
