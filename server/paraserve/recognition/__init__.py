"""The one recognizer behind every API: recordings and live streams."""
