"""What the commands `check`, `eval` and `load` do."""
