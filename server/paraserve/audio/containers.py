"""Decodes compressed audio, and the sound of videos, with FFmpeg."""

from collections.abc import Iterator
from itertools import groupby
from typing import Any

import av
import numpy as np

from paraserve.arrays import Floats
from paraserve.audio.samples import Converter, check_floats
from paraserve.errors import InvalidRequestError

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


def decode_container(file: Any, block_frames: int) -> Iterator[Floats]:
    try:
        with av.open(file, "r", options=dict(_FFMPEG_OPTIONS), **_LENIENT_TAGS) as source:
            if not source.streams.audio:
                raise InvalidRequestError("The file has no sound track.")
            # A broadcast, or files joined end to end, can change format on the way.
            for (rate, channels, _), frames in groupby(_frames(source), _format):
                converter = Converter(rate, channels)
                planar = av.AudioResampler("fltp", frame_size=block_frames)
                for frame in frames:
                    yield from _convert(planar.resample(frame), converter)
                yield from _convert(planar.resample(None), converter)
                yield converter.flush()
    except av.FFmpegError as error:
        raise InvalidRequestError(
            f"The audio cannot be decoded ({error.strerror}). Send WAV, FLAC, MP3, Ogg, M4A or"
            " WebM; raw samples need their encoding and sample rate stated."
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
