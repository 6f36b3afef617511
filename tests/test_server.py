"""The APIs: statuses, health, reflection, metrics and the clients."""

import asyncio
import io
import mmap
import threading
import urllib.error
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from unittest import mock

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)

from paraserve.client import AsyncClient, Client, Config, ParaserveError
from paraserve.errors import SetupError, UnavailableError, UnknownModelError
from paraserve.metrics import Metrics
from paraserve.models.paraformer.offline import OfflineParaformer
from paraserve.serving import local
from support import CLIPS, RATE, TEXTS, Server, clip, encoded, serve, with_pauses

FILE = CLIPS / "tuhao.flac"


def health(address):
    with grpc.insecure_channel(address) as channel:
        request = health_pb2.HealthCheckRequest(service="paraserve.v1.Speech")
        status = health_pb2_grpc.HealthStub(channel).Check(request).status
    return health_pb2.HealthCheckResponse.ServingStatus.Name(status)


def test_models_are_listed_with_how_they_run(client):
    offline, streaming = client.models()
    assert (offline.name, offline.device, offline.precision) == ("demo", "cpu", "int8")
    assert (offline.streaming, streaming.streaming) == (False, True)
    assert "toy" in offline.note


def test_an_unknown_model_is_not_found_and_the_others_are_named(client):
    with pytest.raises(UnknownModelError, match="has: demo \\(zh en\\), demo-streaming"):
        client.recognize(FILE, Config("whisper"))


def test_health_and_reflection(server):
    assert health(server.address) == "SERVING"
    assert (server.get("/healthz"), server.get("/readyz")) == ("alive\n", "ready\n")
    with grpc.insecure_channel(server.address) as channel:
        database = ProtoReflectionDescriptorDatabase(channel)
        assert {"paraserve.v1.Speech", "grpc.health.v1.Health"} <= set(database.get_services())
        (service,) = database.FindFileContainingSymbol("paraserve.v1.Speech").service
    assert "Recognize" in [method.name for method in service.method]


def test_a_loading_server_is_alive_but_not_ready(options, free_ports):
    loading, go_on, real_engine = threading.Event(), threading.Event(), local.Engine

    def slow_engine(*arguments):
        loading.set()
        go_on.wait(30)
        return real_engine(*arguments)

    def run():
        with serve(["demo"], options, port=free_ports[0], http_port=free_ports[1]):
            pass

    address, http = (f"127.0.0.1:{port}" for port in free_ports)
    with mock.patch.object(local, "Engine", slow_engine), ThreadPoolExecutor() as pool:
        running = pool.submit(run)
        assert loading.wait(30)
        with Client(address) as client, pytest.raises(UnavailableError, match="loading"):
            client.recognize(FILE)
        assert health(address) == "NOT_SERVING"
        assert Server(address, http, None).get("/healthz") == "alive\n"
        with pytest.raises(urllib.error.HTTPError, match="503"):
            Server(address, http, None).get("/readyz")
        go_on.set()
        running.result()


def test_metrics_count_what_happened(options):
    with serve(["demo"], options) as server:
        server.client.recognize(FILE)
        for audio, model in ((b"not audio at all", ""), (b"", "secret-name")):
            with pytest.raises(ParaserveError):
                server.client.recognize(audio, Config(model))
        for status in ("OK", "INVALID_ARGUMENT", "NOT_FOUND"):
            assert server.metric("paraserve_requests_total", method="Recognize", status=status) == 1
        assert server.metric("paraserve_audio_seconds_total") == len(clip("tuhao")) / RATE
        for stage in ("audio", "queue", "inference"):
            assert server.metric("paraserve_stage_seconds_sum", stage=stage) > 0
        assert server.metric("paraserve_batch_size_sum", model="demo") == 1
        assert server.metric("paraserve_batch_padding_ratio_count", model="demo") == 1
        assert server.metric("paraserve_model_info", device="cpu", precision="int8") == 1
        page = server.get("/metrics")
    assert 'paraserve_queue_depth{model="demo",priority="file"} 0' in page
    assert all(line.startswith(("#", "paraserve_")) for line in page.splitlines())
    assert "secret" not in page


def test_resident_memory_counts_a_page_once_however_often_it_is_mapped(tmp_path):
    def resident():
        return Metrics().registry.get_sample_value("paraserve_process_resident_memory_bytes")

    size, path = 4 << 20, tmp_path / "weights"
    path.write_bytes(bytes(size))
    before = resident()
    with path.open("rb") as file, ExitStack() as stack:
        for _ in range(200):
            pages = stack.enter_context(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
            assert not any(pages[:: mmap.PAGESIZE])
        assert 0 < resident() < before + 100 * size


def test_a_model_failure_is_a_status_and_the_next_request_works(options):
    faults, real_run = [MemoryError()], OfflineParaformer.run

    def run(model, batch):
        if faults and armed:
            raise faults.pop()
        return real_run(model, batch)

    armed = False
    with mock.patch.object(OfflineParaformer, "run", run), serve(["demo"], options) as server:
        armed = True
        with pytest.raises(ParaserveError, match="MemoryError") as failure:
            server.client.recognize(FILE)
        assert failure.value.status == "INTERNAL"
        assert server.client.recognize(FILE).text == TEXTS["tuhao"]


@pytest.mark.parametrize("option", ["port", "http_port"])
def test_a_port_in_use_is_an_error(server, options, option):
    taken = int((server.address if option == "port" else server.http).rpartition(":")[2])
    with (
        pytest.raises(SetupError, match=f"{taken}.*--{option.replace('_', '-')}"),
        serve(["demo"], options, **{option: taken}),
    ):
        pass


def test_both_clients_take_bytes_paths_and_files(server):
    long_file = encoded(with_pauses(["tuhao"] * 20))

    def sources():
        return [FILE, str(FILE), FILE.read_bytes(), io.BytesIO(FILE.read_bytes()), long_file]

    async def recognize_all():
        async with AsyncClient(server.address) as client:
            assert await client.models() == server.client.models()
            return await asyncio.gather(*map(client.recognize, sources()))

    transcripts = [server.client.recognize(source) for source in sources()]
    assert [each.text for each in transcripts] == [TEXTS["tuhao"]] * 4 + [TEXTS["tuhao"] * 20]
    assert asyncio.run(recognize_all()) == transcripts


def test_an_error_in_the_audio_source_reaches_the_caller(client):
    def microphone():
        yield b""
        raise OSError("unplugged")

    with pytest.raises(OSError, match="unplugged"):
        list(client.stream(microphone()))


def test_no_server_is_a_clear_error(free_ports):
    address = f"127.0.0.1:{free_ports[0]}"
    with (
        Client(address) as client,
        pytest.raises(UnavailableError, match=f"No server .* {address}"),
    ):
        client.models()
