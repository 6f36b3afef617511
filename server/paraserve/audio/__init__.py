"""Bytes to 16 kHz floats, and voice activity.

Decoders give blocks of [samples, tracks]. A track is one channel, or the mix of them all.
"""
