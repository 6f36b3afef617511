"""Loaded models behind one scheduler, reached only through `jobs.EnginePort`."""
