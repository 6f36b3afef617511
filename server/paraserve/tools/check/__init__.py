"""Finds the faults that a model shows only on its second shape, run or batch."""
