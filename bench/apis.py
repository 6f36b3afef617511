"""The time to transcribe through each API and command, against gRPC with the same options."""

import base64
import json
import subprocess
import sys
import tempfile
from argparse import Namespace
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import grpc
import openai
from websockets.sync.client import connect

from lib import cli, corpora, harness, timing
from lib.timing import Ways
from paraserve.client import Client, Config, LiveOptions, RawFormat
from paraserve.local import LocalClient
from paraserve.messages.arrays import SAMPLE_RATE
from paraserve.v1 import riva_pb2, riva_pb2_grpc

READABLE = Config(word_times=True, punctuation=True, written_numbers=True)
PACKET_BYTES = 3200
PART_BYTES = 1 << 20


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
            "FunASR": lambda: self._funasr("offline", corpora.packets(wav, PART_BYTES)),
        }

    def for_stream(self, wav: bytes) -> Ways:
        packets = corpora.packets(wav, PACKET_BYTES)
        request = riva_pb2.StreamingRecognizeRequest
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


def run(arguments: Namespace, targets: harness.Targets) -> None:
    speech = corpora.speech(arguments.audio)
    names = "large", "large-streaming", "large-punctuation"
    models = harness.model_options(arguments.models, *names)
    with (
        harness.serve(*models) as server,
        LocalClient(*(arguments.models / name for name in names)) as local,
        tempfile.TemporaryDirectory() as folder,
    ):
        apis = Apis(server, local)
        path = Path(folder, "speech.wav")
        for seconds, live_seconds, rounds in ((5, 5, 15), (180, 40, 3)):
            samples = speech[-seconds * SAMPLE_RATE :]
            wav = corpora.wav(samples)
            path.write_bytes(wav)
            live = apis.for_stream(corpora.wav(samples[: live_seconds * SAMPLE_RATE]))
            for title, ways, repeats in (
                (f"{seconds} s file", apis.for_file(wav), rounds),
                (f"{live_seconds} s stream, unpaced", live, min(rounds, 5)),
            ):
                for name, ratio in timing.race(title, ways, repeats).items():
                    targets.at_most(f"{title}: {name} against gRPC", ratio, 1.1)
            files = {
                "WAV": wav,
                "44.1 kHz MP3": corpora.encode(samples, "MP3", rate=44_100),
                "8 kHz mu-law": corpora.telephone_wav(samples),
            }
            others = {name: partial(apis.client.recognize, file) for name, file in files.items()}
            others["command, with a server"] = command(path, f"--server={server.address}")
            others["command, by itself"] = command(path, models[0])
            timing.race(f"{seconds} s file, plain text", others, 3)


BENCHMARK = cli.Benchmark(__doc__, run, [cli.AUDIO, cli.MODELS])

if __name__ == "__main__":
    cli.main(BENCHMARK, ["text"])
