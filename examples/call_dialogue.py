"""Turns a call with the agent on one channel and the caller on the other into a dialogue.

python call_dialogue.py 127.0.0.1:50051 call.wav
"""

import sys

from paraserve.client import Client, Config

SPEAKERS = {1: "Agent", 2: "Caller"}

address, recording = sys.argv[1:]
with Client(address) as client:
    transcript = client.recognize(recording, Config(separate_channels=True, punctuation=True))
for segment in transcript.segments:
    print(f"{segment.start_seconds:5.1f} {SPEAKERS[segment.channel]}: {segment.text}")
for warning in transcript.warnings:
    print(warning.message, file=sys.stderr)
