"""OpenAI's protocols: transcriptions, Realtime and the list of models."""
