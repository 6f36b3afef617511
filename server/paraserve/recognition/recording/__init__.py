"""Finished recordings, which arrive whole before they are transcribed."""
