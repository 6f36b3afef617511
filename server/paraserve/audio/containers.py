"""Decodes compressed audio, and the sound of videos, with FFmpeg."""

import math
import re
from collections.abc import Iterator
from itertools import groupby
from typing import IO, Any

import av
import numpy as np

from paraserve.audio import ogg
from paraserve.audio.clock import Clock
from paraserve.audio.holes import Holes
from paraserve.audio.samples import Converter, check_duration
from paraserve.audio.warnings import Warnings
from paraserve.errors import InvalidRequestError
from paraserve.messages.arrays import Floats

# Playlists and concat scripts are not listed, and no protocol is: bytes cannot open files or URLs.
_FFMPEG_OPTIONS = {
    "format_whitelist": "wav,w64,aiff,au,caf,flac,mp3,aac,ogg,mov,matroska,amr,asf,avi,flv,mpeg,"
    "mpegts,nistsphere",
    "protocol_whitelist": "none",
}
# Before version 19, PyAV refuses by default a file whose tags are not UTF-8.
_LENIENT_TAGS: dict[str, Any] = (
    {"metadata_errors": "ignore"} if int(av.__version__.split(".")[0]) < 19 else {}
)


# A live source cannot wait while FFmpeg studies its first seconds.
_PIPE_OPTIONS = {"probesize": "32", "analyzeduration": "1"}
_NOT_STREAMABLE = "An M4A or MP4 file with its index at the end can only be sent as a recording."
_BLOCK_FRAMES, _PIPE_BLOCK_FRAMES = 1 << 17, 1 << 9
# These may guess their length from the first packets' bit rate.
_UNSURE_OF_LENGTH = {"mp3", "aac", "mpeg", "mpegts", "amr", "wav"}
_TAGS = (b"ID3", b"TAG", b"APETAGEX")
# Where two files were joined, this may follow padding, or lie inside a frame that was cut short.
_ID3_HEADER = re.compile(rb"ID3[\x02-\x04]\x00.[\x00-\x7f]{4}", re.DOTALL)
# A longer jump in the timestamps is a new clock, not a gap.
_LONGEST_GAP_SECONDS, _LONGEST_LIVE_GAP_SECONDS = 3600, 60


def decode_container(
    file: Any, warnings: Warnings, *, separate: bool, most_hours: float = math.inf
) -> Iterator[Floats]:
    """`file` has `read`, and unless it is a pipe, `seek` and `tell`.

    It must have no name, or FFmpeg would trust the suffix over the bytes.
    """
    pipe, converter = not hasattr(file, "seek"), None
    options = _FFMPEG_OPTIONS | (_PIPE_OPTIONS if pipe else {})
    try:
        with av.open(file, "r", options=options, **_LENIENT_TAGS) as source:
            if not source.streams.audio:
                raise InvalidRequestError("The file has no sound track.")
            if source.format.name not in _UNSURE_OF_LENGTH:
                check_duration((source.duration or 0) / av.time_base, most_hours)
            default = av.stream.Disposition.default
            stream = max(source.streams.audio, key=lambda each: default in each.disposition)
            floats = stream.codec_context.name.startswith("pcm_f")
            # A broadcast, or files joined end to end, can change format on the way.
            for (rate, channels, _), frames in groupby(
                _frames(source, stream, warnings, None if pipe else file), _format
            ):
                before, converter = (
                    converter,
                    Converter(rate, channels, separate=separate, floats=floats),
                )
                converter.follow(before)
                yield from _convert(frames, converter, pipe, floats)
            if pipe and not converter and stream.frames:
                raise InvalidRequestError(f"The stream gives no sound. {_NOT_STREAMABLE}")
    except av.error.EOFError:
        warnings.add("cut-off", 0, 0)  # FFmpeg knew the format, and found nothing after its header.
    except av.FFmpegError as error:
        raise InvalidRequestError(
            f"The audio cannot be decoded ({error.strerror}). Send WAV, FLAC, MP3, Ogg, M4A or"
            " WebM; raw samples need their encoding and sample rate stated."
            + (f" {_NOT_STREAMABLE}" if pipe else "")
        ) from error


def _frames(
    source: av.container.InputContainer,
    stream: av.AudioStream,
    warnings: Warnings,
    file: IO[bytes] | None,
) -> Iterator[tuple[av.AudioFrame, float]]:
    """Each frame, with the seconds of silence before it. `file` is None for a pipe."""
    # Players count from the start of the earliest track.
    origin = source.start_time / av.time_base if source.start_time is not None else None
    clock = Clock(origin, warnings, _LONGEST_GAP_SECONDS if file else _LONGEST_LIVE_GAP_SECONDS)
    kind, holes = source.format.name, Holes()
    # An MP3 file states its length only in an encoder's tag, which also sets its start.
    states_length = kind not in _UNSURE_OF_LENGTH or (kind == "mp3" and bool(stream.start_time))
    stated_bit_rate = stream.codec_context.bit_rate  # Decoding changes it.
    damage, reached, position = None, 0.0, 0
    short_read = in_tag = False
    try:
        for packet in source.demux():
            if packet.pts is not None and packet.time_base:
                reached = max(
                    reached, float((packet.pts + (packet.duration or 0)) * packet.time_base)
                )
            short_read = packet.is_corrupt if packet.size else short_read
            position = packet.pos or position
            failure = None
            try:
                for frame in packet.decode() if packet.stream is stream else ():
                    assert isinstance(frame, av.AudioFrame)
                    seconds, damaged = frame.samples / frame.sample_rate, bool(damage)
                    if kind == "mp3":
                        lost = holes.before(packet, seconds, after_damage=damaged)
                        yield frame, clock.append(lost, seconds, after_damage=damaged)
                    else:
                        yield frame, clock.place(frame.time, seconds, after_damage=damaged)
                    damage, in_tag = None, False
            except av.FFmpegError as error:
                failure = error
            is_tag = failure is not None and bytes(packet).startswith(_TAGS)
            if kind == "mp3" and (is_tag or _ID3_HEADER.search(bytes(packet))):
                holes.pass_tag()
                states_length = False  # Another file may follow.
                in_tag = True  # A tag with a picture spans several packets.
            elif failure and not (is_tag or in_tag):
                damage = failure
    except av.FFmpegError as error:
        damage = error
    if damage and not clock.seconds:
        raise damage
    if not file:
        return  # A live stream may end anywhere.

    duration = (source.duration or 0) / av.time_base
    # FFmpeg takes these files' length from what is left of them, so only their last bytes tell.
    cut_pcm = short_read and stream.codec_context.name.startswith("pcm_")
    if cut_pcm or (kind == "ogg" and ogg.is_cut_off(file, position)):
        warnings.add("cut-off", clock.seconds, max(clock.seconds, duration))
        return
    reached -= origin or 0
    if holes.lost_bytes and stated_bit_rate:
        # The length of a hole may be an estimate, so bytes tell how much of the file is there.
        reached = (holes.decoded_bytes + holes.lost_bytes) * 8 / stated_bit_rate
    clock.finish(duration if states_length else 0, reached, damaged=bool(damage))


def _format(placed: tuple[av.AudioFrame, float]) -> tuple[int, int, str]:
    frame, _ = placed
    return frame.sample_rate, frame.layout.nb_channels, frame.format.name


def _convert(
    frames: Iterator[tuple[av.AudioFrame, float]], converter: Converter, pipe: bool, floats: bool
) -> Iterator[Floats]:
    size = _PIPE_BLOCK_FRAMES if pipe else _BLOCK_FRAMES

    def blocks(frame: av.AudioFrame | None) -> Iterator[Floats]:
        for block in planar.resample(frame):
            samples = np.asarray(block.to_ndarray(), np.float32).T
            # A damaged frame can decode to anything.
            yield converter.convert(samples if floats else np.nan_to_num(samples).clip(-2, 2))

    planar = av.AudioResampler("fltp", frame_size=size)
    for frame, gap_seconds in frames:
        if gap := round(gap_seconds * frame.sample_rate):
            yield from blocks(None)
            planar = av.AudioResampler("fltp", frame_size=size)
            for start in range(0, gap, _BLOCK_FRAMES):
                shape = min(gap - start, _BLOCK_FRAMES), frame.layout.nb_channels
                yield converter.convert(np.zeros(shape, np.float32))
        yield from blocks(frame)
    yield from blocks(None)
    yield converter.flush()
