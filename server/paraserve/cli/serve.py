"""`paraserve serve`"""

import logging
import math
import os
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from paraserve import process
from paraserve.api.keys import read_keys
from paraserve.cli import shared_options as shared
from paraserve.cli.shared_options import ENGINE, option
from paraserve.errors import SetupError
from paraserve.process import usable_cores
from paraserve.serving import logs
from paraserve.serving.lifetime import Lifetime
from paraserve.settings import (
    MAX_STREAMS,
    DeviceChoice,
    EngineOptions,
    Limits,
    LogFormat,
    Security,
    ServerOptions,
)

log = logging.getLogger(__name__)

_SERVER = ServerOptions()
_LIMITS = Limits()
# On a CPU, one worker can keep the models busy on this many cores.
_CORES_PER_WORKER = 32
# It takes this many workers to keep a large GPU busy.
_WORKERS_PER_GPU = 10


def _limit(name: str, help_text: str, **settings: Any) -> Any:
    return option(name, help_text, rich_help_panel="Limits", **{"min": 1} | settings)


def _secret_file(name: str, help_text: str) -> Any:
    return option(name, help_text, rich_help_panel="Security", exists=True, dir_okay=False)


def serve(
    model: shared.Models = None,
    host: Annotated[str, option("host", "0.0.0.0 accepts other machines.")] = _SERVER.host,
    port: Annotated[int, option("port", "For gRPC.", min=0, max=65535)] = _SERVER.port,
    http_port: Annotated[
        int, option("http-port", "For HTTP and WebSockets.", min=0, max=65535)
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
    gpu_memory_mb: Annotated[
        int | None,
        option("gpu-memory-mb", "Caps each GPU's memory, and turns CUDA graphs off.", min=1),
    ] = None,
    cuda_graphs: Annotated[
        bool,
        typer.Option(envvar="PARASERVE_CUDA_GRAPHS", help="Replay small batches as CUDA graphs."),
    ] = True,
    vad: shared.Vad = ENGINE.vad,
    hub: shared.HubChoice = ENGINE.hub,
    cache_dir: shared.CacheDir = ENGINE.cache_dir,
    probe_audio: Annotated[
        Path | None,
        option(
            "probe-audio", "Verify models on this folder's speech.", exists=True, file_okay=False
        ),
    ] = None,
    drain_seconds: Annotated[
        float, option("drain-seconds", "How long open calls may go on after SIGTERM.", min=0)
    ] = _SERVER.drain_seconds,
    log_format: Annotated[
        LogFormat, option("log-format", "auto is text on a terminal, and otherwise JSON.")
    ] = _SERVER.log_format,
    max_requests: Annotated[
        int, _limit("max-requests", "Recordings in progress.")
    ] = _LIMITS.requests,
    max_streams: Annotated[
        int | None, _limit("max-streams", "Open live streams.", show_default="as measured")
    ] = None,
    max_queued_seconds: Annotated[
        int | None,
        _limit(
            "max-queued-seconds", "Recorded audio in the queue.", show_default="a minute's work"
        ),
    ] = None,
    max_audio_hours: Annotated[
        float, _limit("max-audio-hours", "One recording's length.", min=0.001)
    ] = _LIMITS.audio_hours,
    max_upload_mb: Annotated[
        int, _limit("max-upload-mb", "One upload's size.")
    ] = _LIMITS.upload_mb,
    max_spool_mb: Annotated[
        int | None,
        _limit("max-spool-mb", "All uploads on disk.", show_default="half of the free space"),
    ] = None,
    max_memory_mb: Annotated[
        int, _limit("max-memory-mb", "Messages, decoding and hotwords in memory.", min=8)
    ] = _LIMITS.memory_mb,
    max_idle_seconds: Annotated[
        float, _limit("max-idle-seconds", "How long a client may send no audio, or read nothing.")
    ] = _LIMITS.idle_seconds,
    tls_cert: Annotated[
        Path | None, _secret_file("tls-cert", "Turns TLS on, on both ports.")
    ] = None,
    tls_key: Annotated[Path | None, _secret_file("tls-key", "The certificate's key.")] = None,
    tls_client_ca: Annotated[
        Path | None, _secret_file("tls-client-ca", "Clients need a certificate that this signed.")
    ] = None,
    api_keys_file: Annotated[
        Path | None, _secret_file("api-keys-file", "Clients need one of these keys, one a line.")
    ] = None,
    allow_origin: Annotated[
        list[str] | None,
        option(
            "allow-origin", "A site whose pages may call the server.", rich_help_panel="Security"
        ),
    ] = None,
) -> None:
    """Run the server. With no --model: Mandarin Paraformer, both kinds, and punctuation."""
    lifetime = Lifetime(api_keys_file)
    from paraserve.models.store.catalogue import CATALOGUE, DEFAULT_SERVED

    logs.start_for_server(log_format)
    _refuse_empty_settings(host)
    engines = [
        EngineOptions(
            device=DeviceChoice.parse(name),
            precision=precision,
            threads=threads,
            batch_size=batch_size,
            max_streams=max_streams or MAX_STREAMS,
            gpu_memory_mb=gpu_memory_mb,
            cuda_graphs=cuda_graphs,
            warm_up=True,
            cache_dir=cache_dir,
            probe_audio=probe_audio,
            hub=hub,
            vad=vad,
        )
        for name in device.split(",")
    ]
    models = model or DEFAULT_SERVED
    options = ServerOptions(
        host=host,
        port=port,
        http_port=http_port,
        drain_seconds=drain_seconds,
        log_format=log_format,
        catalogue_names=[*CATALOGUE],
        limits=Limits(
            requests=max_requests,
            streams=max_streams,
            queued_seconds=max_queued_seconds,
            audio_hours=max_audio_hours,
            upload_mb=max_upload_mb,
            spool_mb=max_spool_mb,
            memory_mb=max_memory_mb,
            idle_seconds=max_idle_seconds,
        ),
        security=Security(
            tls_cert=tls_cert,
            tls_key=tls_key,
            tls_client_ca=tls_client_ca,
            api_keys=read_keys(api_keys_file) if api_keys_file else (),
            origins=shared.split(allow_origin),
        ),
    )
    if sys.platform != "linux":
        log.warning("Only Linux is tested. Here nothing limits the memory of unfinished messages.")
    workers = workers or _default_workers(engines)
    if workers == len(engines) == 1:
        from paraserve.serving.server import running_server

        server = running_server(models, engines[0], options)
    elif sys.platform == "linux":
        from paraserve.serving.supervisor import running_cluster

        server = running_cluster(models, engines, options, workers)
    else:
        raise SetupError("Several workers or GPUs need Linux, which balances a shared port.")
    process.run_loop(lifetime.run(server, options))


def _refuse_empty_settings(host: str) -> None:
    """An empty variable would count as unset, and an empty host as every address."""
    for name in ("API_KEYS_FILE", "TLS_CERT", "TLS_KEY", "TLS_CLIENT_CA", "ALLOW_ORIGIN"):
        if not os.environ.get(f"PARASERVE_{name}", "unset").strip():
            raise SetupError(f"PARASERVE_{name} is set but empty; give it a value, or unset it.")
    if not host.strip():
        raise SetupError("--host is empty; for every address, say 0.0.0.0.")


def _default_workers(engines: list[EngineOptions]) -> int:
    from paraserve.runtime.device import expects_cuda

    cores = usable_cores()
    if sys.platform != "linux":
        return 1
    if expects_cuda(engines[0].device, engines[0].precision):
        cores_for_workers = cores * 5 // 8  # The engines' threads need the rest.
        return max(1, min(cores_for_workers, _WORKERS_PER_GPU * len(engines)))
    return math.ceil(cores / _CORES_PER_WORKER)
