"""`paraserve serve`"""

import asyncio
import signal
import sys
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from paraserve import logs, loops, memory
from paraserve.cli import shared_options as shared
from paraserve.cli.shared_options import ENGINE, option
from paraserve.cores import usable_cores
from paraserve.errors import SetupError
from paraserve.models.catalogue import DEFAULT_MODEL, DEFAULT_STREAMING_MODEL
from paraserve.options import DeviceChoice, EngineOptions, ServerOptions

if TYPE_CHECKING:
    from paraserve.api.ports import Addresses

_SERVER = ServerOptions()
# One worker can feed the models on this many cores, or this fraction of what a large GPU takes.
_CORES_A_WORKER, _WORKERS_A_GPU = 32, 10


def serve(
    model: shared.Models = None,
    host: Annotated[str, option("host", "0.0.0.0 accepts other machines.")] = _SERVER.host,
    port: Annotated[int, option("port", "For gRPC.", min=0, max=65535)] = _SERVER.port,
    http_port: Annotated[
        int, option("http-port", "For /metrics, /healthz and /readyz.", min=0, max=65535)
    ] = _SERVER.http_port,
    device: Annotated[
        str,
        option("device", "auto, cpu, cuda, or GPUs such as cuda:0,cuda:1. cuda never falls back."),
    ] = "auto",
    precision: shared.PrecisionChoice = ENGINE.precision,
    workers: Annotated[
        int | None,
        option("workers", "Processes that take calls.", min=1, show_default="from the cores"),
    ] = None,
    threads: shared.Threads = None,
    batch_size: Annotated[
        int | None,
        option("batch-size", "Most utterances in a batch.", min=1, show_default="CPU 1, CUDA 128"),
    ] = None,
    max_requests: Annotated[
        int, option("max-requests", "Recordings in progress before more are refused.", min=1)
    ] = _SERVER.max_requests,
    max_streams: Annotated[
        int, option("max-streams", "Live streams open before more are refused.", min=1)
    ] = ENGINE.max_streams,
    gpu_memory_mb: Annotated[
        int | None,
        option("gpu-memory-mb", "Caps each GPU's memory for weights and batches.", min=1),
    ] = None,
    cuda_graphs: Annotated[
        bool,
        typer.Option(envvar="PARASERVE_CUDA_GRAPHS", help="Replay small batches as CUDA graphs."),
    ] = True,
    hub: shared.HubChoice = ENGINE.hub,
    cache_dir: shared.CacheDir = ENGINE.cache_dir,
    probe_audio: Annotated[
        Path | None,
        option(
            "probe-audio", "Verify models on this folder's speech.", exists=True, file_okay=False
        ),
    ] = None,
) -> None:
    """Run the server. With no --model, it loads paraformer-zh and paraformer-zh-streaming."""
    logs.start(logs.SERVER_LAYOUT)
    engines = [
        EngineOptions(
            device=DeviceChoice.parse(name),
            precision=precision,
            threads=threads,
            batch_size=batch_size,
            max_streams=max_streams,
            gpu_memory_mb=gpu_memory_mb,
            cuda_graphs=cuda_graphs,
            warm_up=True,
            cache_dir=cache_dir,
            probe_audio=probe_audio,
            hub=hub,
        )
        for name in device.split(",")
    ]
    models = model or [DEFAULT_MODEL, DEFAULT_STREAMING_MODEL]
    options, workers = (
        ServerOptions(host, port, http_port, max_requests),
        workers or _default_workers(engines),
    )
    if workers == len(engines) == 1:
        from paraserve.api.server import running_server

        loops.run(_until_stopped(running_server(models, engines[0], options)))
    elif sys.platform == "linux":
        from paraserve.cluster.supervisor import running_cluster

        loops.run(_until_stopped(running_cluster(models, engines, options, workers)))
    else:
        raise SetupError("Several workers or GPUs need Linux, which balances a shared port.")


def _default_workers(engines: list[EngineOptions]) -> int:
    from paraserve.runtime.device import expects_cuda

    cores = usable_cores()
    if sys.platform != "linux":
        return 1
    if expects_cuda(engines[0].device, engines[0].precision):
        return max(1, min(cores * 5 // 8, _WORKERS_A_GPU * len(engines)))
    return -(-cores // _CORES_A_WORKER)


async def _until_stopped(server: AbstractAsyncContextManager["Addresses"]) -> None:
    stop, loop = asyncio.Event(), asyncio.get_running_loop()
    stop_signals = (signal.SIGINT, signal.SIGTERM)
    # There is nothing to finish while models load, or when asked twice: the signal ends it at once.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    async with server as addresses:
        for number in stop_signals:
            signal.signal(number, lambda *_: loop.call_soon_threadsafe(stop.set))
        memory.settle()
        addresses.announce()
        await stop.wait()
        for number in stop_signals:
            signal.signal(number, signal.SIG_DFL)
