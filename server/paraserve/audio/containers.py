"""Decodes compressed audio, and the sound of videos, with FFmpeg."""

import math
from collections.abc import Iterator
from itertools import groupby
from typing import Any

import av
import numpy as np

from paraserve.audio.samples import Converter, check_duration, check_floats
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


def decode_container(
    file: Any, *, separate: bool, most_hours: float = math.inf
) -> Iterator[Floats]:
    """`file` has `read`, and unless it is a pipe, `seek` and `tell`.

    It must have no name, or FFmpeg would trust the suffix over the bytes.
    """
    pipe, tracks = not hasattr(file, "seek"), set[int]()
    options = _FFMPEG_OPTIONS | (_PIPE_OPTIONS if pipe else {})
    try:
        with av.open(file, "r", options=options, **_LENIENT_TAGS) as source:
            if not source.streams.audio:
                raise InvalidRequestError("The file has no sound track.")
            if source.format.name not in _UNSURE_OF_LENGTH:
                check_duration((source.duration or 0) / av.time_base, most_hours)
            # A broadcast, or files joined end to end, can change format on the way.
            for (rate, channels, _), frames in groupby(_frames(source), _format):
                converter = Converter(rate, channels, separate=separate)
                if len(tracks := tracks | {converter.tracks}) > 1:
                    raise InvalidRequestError(
                        "The number of channels changes on the way, so they can only be mixed."
                    )
                planar = av.AudioResampler(
                    "fltp", frame_size=_PIPE_BLOCK_FRAMES if pipe else _BLOCK_FRAMES
                )
                for frame in frames:
                    yield from _convert(planar.resample(frame), converter)
                yield from _convert(planar.resample(None), converter)
                yield converter.flush()
            if pipe and not tracks and source.streams.audio[0].frames:
                raise InvalidRequestError(f"The stream gives no sound. {_NOT_STREAMABLE}")
    except av.FFmpegError as error:
        raise InvalidRequestError(
            f"The audio cannot be decoded ({error.strerror}). Send WAV, FLAC, MP3, Ogg, M4A or"
            " WebM; raw samples need their encoding and sample rate stated."
            + (f" {_NOT_STREAMABLE}" if pipe else "")
        ) from error


def _frames(source: av.container.InputContainer) -> Iterator[av.AudioFrame]:
    """Tolerates undecodable packets at the very end, such as a tag or a cut-off frame."""
    damage: av.InvalidDataError | None = None
    decoded_any = False
    for packet in source.demux(source.streams.audio[0]):
        try:
            frames = packet.decode()
        except av.InvalidDataError as error:
            damage = error
            continue
        if frames and damage and decoded_any and packet.size:
            raise damage
        if frames:
            damage, decoded_any = None, True
        yield from frames
    if damage and not decoded_any:
        raise damage


def _format(frame: av.AudioFrame) -> tuple[int, int, str]:
    return frame.sample_rate, frame.layout.nb_channels, frame.format.name


def _convert(frames: list[av.AudioFrame], converter: Converter) -> Iterator[Floats]:
    for frame in frames:
        yield converter.convert(check_floats(np.asarray(frame.to_ndarray(), np.float32).T))
