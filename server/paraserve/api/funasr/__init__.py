"""FunASR's WebSocket protocol."""
