"""What recognition and the engine exchange. It needs numpy and nothing else."""
