"""Loaded models behind one scheduler, reached only through `messages.jobs.EnginePort`."""
