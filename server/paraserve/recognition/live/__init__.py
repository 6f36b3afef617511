"""Live streams, which are transcribed while their audio arrives."""
