"""The time to transcribe through each API and command, against gRPC with the same options."""

import base64
import io
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import grpc
import numpy as np
import openai
import soundfile
import soxr
from websockets.sync.client import connect

from lib import harness
from paraserve.client import Client, Config, LiveOptions, RawFormat
from paraserve.local import LocalClient
from paraserve.messages.arrays import SAMPLE_RATE, Floats
from paraserve.tools.load.plan import read_clips
from paraserve.v1 import riva_pb2, riva_pb2_grpc

READABLE = Config(word_times=True, punctuation=True, written_numbers=True)
PACKET_BYTES, PART_BYTES = 3200, 1 << 20
Ways = dict[str, Callable[[], object]]


def encode(
    samples: Floats, rate: int = SAMPLE_RATE, kind: str = "WAV", subtype: str | None = None
) -> bytes:
    file = io.BytesIO()
    soundfile.write(file, soxr.resample(samples, SAMPLE_RATE, rate), rate, subtype, format=kind)
    return file.getvalue()


def cut(data: bytes, size: int) -> list[bytes]:
    return [data[start : start + size] for start in range(0, len(data), size)]


def race(title: str, ways: Ways, rounds: int) -> dict[str, float]:
    """Takes turns. Gives each way's median share of the first one's time in the same round."""
    times: dict[str, list[float]] = {name: [] for name in ways}
    for _ in range(rounds):
        for name, way in ways.items():
            started = time.perf_counter()
            way()
            times[name].append(time.perf_counter() - started)
    medians = (f"{name} {1000 * statistics.median(each):.0f}" for name, each in times.items())
    print(f"{title}, ms: {', '.join(medians)}", flush=True)
    first, *_ = times.values()
    return {name: float(np.median(np.divide(each, first))) for name, each in [*times.items()][1:]}


class Apis:
    def __init__(self, server: harness.Server, local: LocalClient) -> None:
        self.client, self._local = Client(server.address), local
        self._socket_url = server.http.replace("http", "ws")
        self._openai = openai.OpenAI(base_url=f"{server.http}/v1", api_key="unused")
        self._riva = riva_pb2_grpc.RivaSpeechRecognitionStub(grpc.insecure_channel(server.address))

    def for_file(self, wav: bytes) -> Ways:
        settings = riva_pb2.Settings(
            enable_automatic_punctuation=True, enable_word_time_offsets=True
        )
        create = self._openai.audio.transcriptions.create
        return {
            "gRPC": lambda: self.client.recognize(wav, READABLE),
            "gRPC with progress": lambda: list(self.client.recognize_with_progress(wav, READABLE)),
            "LocalClient": lambda: self._local.recognize(wav, READABLE),
            "Riva": lambda: self._riva.Recognize(
                riva_pb2.RecognizeRequest(config=settings, audio=wav)
            ),
            "OpenAI": lambda: create(
                model="whisper-1",
                file=wav,
                response_format="verbose_json",
                timestamp_granularities=["word"],
            ),
            "OpenAI with deltas": lambda: list(create(model="whisper-1", file=wav, stream=True)),
            "FunASR": lambda: self._funasr("offline", cut(wav, PART_BYTES)),
        }

    def for_stream(self, wav: bytes) -> Ways:
        packets, request = cut(wav, PACKET_BYTES), riva_pb2.StreamingRecognizeRequest
        opening = {"config": {"enable_automatic_punctuation": True}, "interim_results": True}
        messages = [
            request(streaming_config=opening),
            *(request(audio_content=each) for each in packets),
        ]
        config, events = replace(READABLE, raw=RawFormat()), LiveOptions(speech_events=True)
        return {
            "gRPC": lambda: list(self.client.stream(packets, config)),
            "gRPC with events": lambda: list(self.client.stream(packets, config, events)),
            "LocalClient": lambda: list(self._local.stream(packets, config)),
            "Realtime": lambda: self._realtime(packets),
            "Riva": lambda: list(self._riva.StreamingRecognize(iter(messages))),
            "FunASR": lambda: self._funasr("2pass", packets),
        }

    def _realtime(self, packets: list[bytes]) -> None:
        audio = {"format": {"type": "audio/pcm", "rate": SAMPLE_RATE}, "turn_detection": None}
        appends = ({"audio": base64.b64encode(each).decode()} for each in packets)
        events = (
            {
                "type": "session.update",
                "session": {"type": "transcription", "audio": {"input": audio}},
            },
            *({"type": "input_audio_buffer.append"} | each for each in appends),
            {"type": "input_audio_buffer.commit"},
        )
        with connect(f"{self._socket_url}/v1/realtime", max_size=None, max_queue=None) as socket:
            for event in events:
                socket.send(json.dumps(event))
            while not json.loads(socket.recv(60))["type"].endswith("completed"):
                pass

    def _funasr(self, mode: str, parts: list[bytes]) -> None:
        with connect(self._socket_url, max_size=None, max_queue=None) as socket:
            for message in (json.dumps({"mode": mode}), *parts, '{"is_speaking": false}'):
                socket.send(message)
            while not json.loads(socket.recv())["is_final"]:
                pass


def command(*arguments: object) -> Callable[[], object]:
    line = [sys.executable, "-m", "paraserve", "transcribe", *map(str, arguments)]
    return lambda: subprocess.run(line, capture_output=True, check=True)


def main() -> None:
    arguments, targets = harness.parser(__doc__).parse_args(), harness.Targets()
    speech = np.concatenate([clip.samples for clip in read_clips(arguments.audio)])
    names = "large", "large-streaming", "large-punctuation"
    models = [f"--model={arguments.models / name}" for name in names]
    print(harness.describe_machine())
    with (
        harness.serve(*models) as server,
        LocalClient(*(arguments.models / name for name in names)) as local,
        tempfile.TemporaryDirectory() as folder,
    ):
        apis, path = Apis(server, local), Path(folder, "speech.wav")
        for seconds, live_seconds, rounds in ((5, 5, 15), (180, 40, 3)):
            samples = speech[-seconds * SAMPLE_RATE :]
            path.write_bytes(wav := encode(samples))
            live = apis.for_stream(encode(samples[: live_seconds * SAMPLE_RATE]))
            for title, ways in (
                (f"{seconds} s file", apis.for_file(wav)),
                (f"{live_seconds} s stream, unpaced", live),
            ):
                for name, ratio in race(
                    title, ways, min(rounds, 5) if ways is live else rounds
                ).items():
                    targets.at_most(f"{title}: {name} against gRPC", ratio, 1.1)
            files = {
                "WAV": wav,
                "44.1 kHz MP3": encode(samples, 44_100, "MP3"),
                "8 kHz mu-law": encode(samples, 8000, subtype="ULAW"),
            }
            others = {name: partial(apis.client.recognize, file) for name, file in files.items()}
            others["command, with a server"] = command(path, f"--server={server.address}")
            others["command, by itself"] = command(path, models[0])
            race(f"{seconds} s file, plain text", others, 3)
    targets.finish()


if __name__ == "__main__":
    main()
