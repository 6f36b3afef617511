"""Ways for one caller to take too much. Each goes on until it is cancelled."""

import asyncio
import gzip
import io
import itertools
import json
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, closing

import aiohttp
import grpc
import numpy as np
import soundfile

from lib import corpora
from paraserve.messages.arrays import SAMPLE_RATE, Floats
from paraserve.v1 import speech_pb2 as pb

KEY = "hostile"
RAW = {"encoding": pb.RawFormat.ENCODING_PCM16, "sample_rate_hertz": SAMPLE_RATE}
FORM = {"Content-Type": "multipart/form-data; boundary=b"}
CONNECTIONS, PAUSE_SECONDS = 4, 0.5


class Hostile:
    """`scale` multiplies the size of a case's input, or the number of its calls."""

    def __init__(
        self, address: str, http: str, speech: Floats, characters: list[str], scale: int
    ) -> None:
        """`characters` are Chinese ones that the model can spell."""
        self._characters = characters
        self.outcomes: Counter[str] = Counter()
        self._address, self._http, self._speech, self._scale = address, http, speech, scale
        self._wav = corpora.wav(speech[:SAMPLE_RATE])

    async def run(self, case: str, started: Callable[[], None]) -> None:
        options, self._started = [("grpc.use_local_subchannel_pool", 1)], started
        self._never = asyncio.Event()
        async with AsyncExitStack() as stack:
            channels = (
                grpc.aio.insecure_channel(self._address, options) for _ in range(CONNECTIONS)
            )
            self._channels = itertools.cycle([await stack.enter_async_context(c) for c in channels])
            headers, connector = {"Authorization": f"Bearer {KEY}"}, aiohttp.TCPConnector(limit=0)
            session = aiohttp.ClientSession(self._http, headers=headers, connector=connector)
            self._session = await stack.enter_async_context(session)
            await getattr(self, case)()

    async def tabs_in_a_hotword(self) -> None:
        body = _form(hotwords=b"a" + b"\t" * 10_000 * self._scale + b"b:1", file=self._wav)
        await self._repeat(1, self._post, "audio/transcriptions", body, FORM)

    async def largest_hotword_lists(self) -> None:
        letters = np.random.default_rng(0).choice(self._characters, (10_000, 100))
        config = pb.RecognitionConfig(hotwords=[{"text": "".join(each)} for each in letters])
        request, numbers = pb.RecognizeRequest(config=config, audio=self._wav), itertools.count()
        common = request.SerializeToString()

        def new_list() -> Awaitable[str]:
            """The lists differ in one letter, so that none is remembered."""
            old = config.hotwords[next(numbers) % 10_000].text.encode()
            return self._call(
                "Recognize", [common.replace(old, self._characters[0].encode() + old[3:], 1)]
            )

        await self._repeat(16 * self._scale, new_list)

    async def empty_hotwords(self) -> None:
        config = pb.RecognitionConfig.FromString(b"\x42\0" * 2_000_000).SerializeToString()
        await self._repeat(1, self._call, "Recognize", [_field(1, config * self._scale)])

    async def huge_preamble(self) -> None:
        body = b"\r\n" * 2_000_000 * self._scale + _form(file=self._wav)
        zipped = gzip.compress(body, 1), FORM | {"Content-Encoding": "gzip"}
        await asyncio.gather(
            *(
                self._repeat(1, self._post, "audio/transcriptions", *each)
                for each in (zipped, (body, FORM))
            )
        )

    async def falling_subtitle_times(self) -> None:
        words = [
            {"text": "word", "start_seconds": -n * n, "end_seconds": -n * n, "confidence": 1}
            for n in range(1000)
        ]
        segment = {"text": "word " * 1000, "start_seconds": 0, "end_seconds": 1, "words": words}
        body = json.dumps([segment] * self._scale).encode()
        await self._repeat(6, self._post, "subtitles.srt", body, {})

    async def tiny_files_of_eight_channels(self) -> None:
        silence = np.zeros((120 * SAMPLE_RATE, 8), np.int16)
        soundfile.write(file := io.BytesIO(), silence, SAMPLE_RATE, format="FLAC")
        request = pb.RecognizeRequest(config={"separate_channels": True}, audio=file.getvalue())
        await self._repeat(40 * self._scale, self._call, "Recognize", [request.SerializeToString()])

    async def two_minute_files(self) -> None:
        request = _field(2, corpora.wav(self._speech[: 120 * SAMPLE_RATE]))
        await self._repeat(80 * self._scale, self._call, "Recognize", [request])

    async def streams_of_huge_packets(self) -> None:
        pcm = corpora.pcm16(np.resize(self._speech, 30 << 20)).tobytes()
        messages = [_opening(), _field(2, pcm)]
        await self._repeat(6 * self._scale, self._call, "StreamingRecognize", messages)

    async def compressed_messages(self) -> None:
        request = _field(2, bytes((20 << 20) * self._scale))
        await self._repeat(
            2, lambda: self._call("Recognize", [request], compression=grpc.Compression.Gzip)
        )

    async def stalled_uploads(self) -> None:
        first = pb.RecognizeRequest(config={"raw": RAW}, audio=bytes(900_000)).SerializeToString()
        await self._repeat(
            100 * self._scale,
            lambda: self._call(
                "UploadAndRecognize", [first, *[_field(2, bytes(900_000))] * 2], stall=True
            ),
        )

    async def large_messages_with_no_key(self) -> None:
        request = _field(2, bytes(60 << 20))
        await self._repeat(4 * self._scale, lambda: self._call("Recognize", [request], key="wrong"))

    async def silent_sockets(self) -> None:
        async def hold(address: str) -> str:
            reader, writer = await asyncio.open_connection(*address.split(":"))
            with closing(writer):
                await reader.read()
            return "dropped"

        addresses = self._address, self._http.removeprefix("http://")
        await asyncio.gather(*(self._repeat(550 * self._scale, hold, each) for each in addresses))

    async def idle_streams_of_many_channels(self) -> None:
        messages = [_opening(30), _field(2, bytes(60_000))]
        await asyncio.gather(
            *(
                self._repeat(
                    5 * self._scale,
                    lambda sent=sent: self._call("StreamingRecognize", sent, stall=True),
                )
                for sent in (messages, [_opening()])
            )
        )

    async def empty_uploads(self) -> None:
        await self._repeat(
            1024 * self._scale, lambda: self._call("UploadAndRecognize", [], stall=True)
        )

    async def streams_with_no_config(self) -> None:
        await self._repeat(
            1024 * self._scale, lambda: self._call("StreamingRecognize", [], stall=True)
        )

    async def _repeat(
        self, callers: int, attempt: Callable[..., Awaitable[str]], *arguments: object
    ) -> None:
        async def keep_calling() -> None:
            while True:
                try:
                    self.outcomes[await attempt(*arguments)] += 1
                except (OSError, aiohttp.ClientError):
                    self.outcomes["cut off"] += 1
                await asyncio.sleep(PAUSE_SECONDS)

        self._started()
        await asyncio.gather(*(keep_calling() for _ in range(callers)))

    async def _post(self, path: str, body: bytes, headers: dict[str, str]) -> str:
        async with self._session.post(
            f"/v1/{path}", data=io.BytesIO(body), headers=headers
        ) as answer:
            return str(answer.status)

    async def _call(
        self,
        method: str,
        messages: list[bytes],
        *,
        stall: bool = False,
        key: str = KEY,
        **more: object,
    ) -> str:
        async def send() -> AsyncIterator[bytes]:
            for message in messages:
                yield message
            if stall:
                await self._never.wait()

        start = next(self._channels).stream_stream(f"/paraserve.v1.Speech/{method}")
        call = start(send(), metadata=[("authorization", f"Bearer {key}")], **more)
        try:
            async for _ in call:
                pass
        except grpc.aio.AioRpcError as error:
            return error.code().name
        return "OK"


CASES = [name for name in vars(Hostile) if not name.startswith("_") and name != "run"]


def _opening(channels: int = 1) -> bytes:
    config = {"raw": RAW | {"channels": channels}, "separate_channels": True}
    return pb.StreamingRecognizeRequest(config={"config": config}).SerializeToString()


def _field(number: int, value: bytes) -> bytes:
    """A protobuf field of bytes."""
    return bytes([number << 3 | 2]) + pb.RecognizeRequest(audio=value).SerializeToString()[1:]


def _form(**fields: bytes) -> bytes:
    head = '--b\r\nContent-Disposition: form-data; name="{}"\r\n\r\n'
    parts = (head.format(name).encode() + value + b"\r\n" for name, value in fields.items())
    return b"".join(parts) + b"--b--\r\n"
