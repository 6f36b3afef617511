"""The one recognition core behind every door: recordings and live streams."""
