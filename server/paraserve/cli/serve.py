"""`paraserve serve`"""

import asyncio
import signal
from pathlib import Path
from typing import Annotated

from paraserve import loops
from paraserve.cli import console
from paraserve.cli.shared_options import (
    CacheDir,
    Device,
    HubChoice,
    Models,
    PrecisionChoice,
    Threads,
    option,
)
from paraserve.models.catalogue import DEFAULT_MODEL, DEFAULT_STREAMING_MODEL
from paraserve.options import EngineOptions, ServerOptions

_ENGINE, _SERVER = EngineOptions(), ServerOptions()


def serve(
    model: Models = None,
    host: Annotated[str, option("host", "0.0.0.0 accepts other machines.")] = _SERVER.host,
    port: Annotated[int, option("port", "For gRPC.", min=0, max=65535)] = _SERVER.port,
    http_port: Annotated[
        int, option("http-port", "For /metrics, /healthz and /readyz.", min=0, max=65535)
    ] = _SERVER.http_port,
    device: Device = _ENGINE.device,
    precision: PrecisionChoice = _ENGINE.precision,
    threads: Threads = None,
    batch_size: Annotated[
        int | None,
        option("batch-size", "Most utterances in a batch.", min=1, show_default="CPU 1, CUDA 128"),
    ] = None,
    max_requests: Annotated[
        int, option("max-requests", "Recordings in progress before more are refused.", min=1)
    ] = _SERVER.max_requests,
    max_streams: Annotated[
        int, option("max-streams", "Live streams open before more are refused.", min=1)
    ] = _ENGINE.max_streams,
    hub: HubChoice = _ENGINE.hub,
    cache_dir: CacheDir = _ENGINE.cache_dir,
    probe_audio: Annotated[
        Path | None,
        option(
            "probe-audio", "Verify models on this folder's speech.", exists=True, file_okay=False
        ),
    ] = None,
) -> None:
    """Run the server."""
    console.start_log("%(asctime)s %(levelname)s %(message)s")
    engine = EngineOptions(
        device=device,
        precision=precision,
        threads=threads,
        batch_size=batch_size,
        max_streams=max_streams,
        cache_dir=cache_dir,
        probe_audio=probe_audio,
        hub=hub,
    )
    models = model or [DEFAULT_MODEL, DEFAULT_STREAMING_MODEL]
    loops.run(_serve(models, engine, ServerOptions(host, port, http_port, max_requests)))


async def _serve(models: list[str], engine: EngineOptions, options: ServerOptions) -> None:
    from paraserve.api.server import running_server

    stop, loop = asyncio.Event(), asyncio.get_running_loop()
    stop_signals = (signal.SIGINT, signal.SIGTERM)
    # There is nothing to finish while models load, or when asked twice: the signal ends it at once.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    async with running_server(models, engine, options):
        for number in stop_signals:
            signal.signal(number, lambda *_: loop.call_soon_threadsafe(stop.set))
        await stop.wait()
        for number in stop_signals:
            signal.signal(number, signal.SIG_DFL)
