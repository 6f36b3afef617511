"""What is in deploy/, against the real programs."""

import json
import math
import os
import re
import subprocess
import urllib.parse
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import kubernetes_validate
import pytest
import yaml

from paraserve.client import Client, ParaserveError
from support import CLIPS, eventually, paraserve, serve_apart, unused_ports

pytestmark = pytest.mark.programs
DEPLOY = Path(__file__).parents[1] / "deploy"
PROGRAMS = {"PATH": f"{os.environ['PATH']}:/usr/sbin"}


def run(*command, **environment):
    done = subprocess.run(
        command, capture_output=True, text=True, env=PROGRAMS | environment, check=False
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@contextmanager
def running(*command, **environment):
    with subprocess.Popen(command, env=PROGRAMS | environment) as process:
        try:
            yield
        finally:
            process.terminate()


def load(address, seconds):
    mix = "--rate=15", "--streams=8", f"--seconds={seconds}", "--processes=1", "--format=json"
    status, lines, errors = paraserve("load", CLIPS, f"--server={address}", *mix)
    assert status == 0, (lines, errors)
    return json.loads(lines[0])["runs"][0]


def test_alerts():
    run("promtool", "check", "config", DEPLOY / "prometheus/prometheus.yml")
    run("promtool", "test", "rules", DEPLOY / "prometheus/alerts_test.yml")


def test_every_panel_has_data_under_load(server, tmp_path):
    def query(expression):
        asked = urllib.parse.urlencode({"query": expression})
        with urllib.request.urlopen(f"http://{address}/api/v1/query?{asked}") as response:
            return [float(each["value"][1]) for each in json.load(response)["data"]["result"]]

    config = (
        (DEPLOY / "prometheus/prometheus.yml").read_text().replace("paraserve:8080", server.http)
    )
    (tmp_path / "config").write_text(
        config.replace("15s", "1s").replace("alerts.yml", f"{DEPLOY}/prometheus/alerts.yml")
    )
    address = f"127.0.0.1:{unused_ports(1)[0]}"
    flags = (
        f"--config.file={tmp_path}/config",
        f"--storage.tsdb.path={tmp_path}",
        f"--web.listen-address={address}",
    )
    panels = json.loads((DEPLOY / "grafana/dashboard.json").read_text())["panels"]
    plotted = [
        target["expr"].replace("$instance", ".*").replace("$__rate_interval", "5m")
        for panel in panels
        for target in panel["targets"]
    ]

    def without_data():
        return [each for each in plotted if not any(map(math.isfinite, query(each)))]

    with running("prometheus", *flags):
        eventually(lambda: query("up") == [1])
        # A rate needs two scrapes with calls between them, and a busy machine may miss some.
        for _ in range(10):
            with suppress(ParaserveError):
                server.client.recognize(b"these bytes are not audio")
            load(server.address, 2)
            if not without_data():
                break
        assert without_data() == []
        adapter = yaml.safe_load((DEPLOY / "kubernetes/adapter-values.yaml").read_text())
        parts = {
            "Series": "paraserve_saturation_ratio",
            "GroupBy": "instance",
            "LabelMatchers": 'job="paraserve"',
        }
        for rule in adapter["rules"]["custom"]:
            assert query(re.sub(r"<<\.(\w+)>>", lambda name: parts[name[1]], rule["metricsQuery"]))
        for name in re.findall(r"paraserve_\w+", (DEPLOY / "prometheus/alerts.yml").read_text()):
            assert query(name), name


def test_the_compose_files_are_valid_and_mount_what_exists():
    files = "-f", DEPLOY / "compose.yaml", "-f", DEPLOY / "compose.gpu.yaml"
    services = yaml.safe_load(run("docker-compose", *files, "config"))["services"]
    assert services["paraserve"]["build"]["target"] == "cuda"
    mounted = re.findall(r"\./([\w/.]+):", (DEPLOY / "compose.yaml").read_text())
    assert [(DEPLOY / path).exists() for path in mounted] == [True] * 3


def test_the_manifests_fit_their_schemas():
    objects = list(yaml.safe_load_all(run("kubectl", "kustomize", DEPLOY / "kubernetes")))
    assert len(objects) == 7
    for each in objects:
        kubernetes_validate.validate(each, "1.34", strict=True)
    names = {"PODS": "localhost", "GRPC_BIND": "127.0.0.1:1", "HTTP_BIND": "127.0.0.1:2"}
    run("haproxy", "-c", "-f", DEPLOY / "kubernetes/haproxy.cfg", **names)


def test_a_rolling_restart_behind_haproxy_loses_no_request_and_no_final(tmp_path):
    front, http, *rest = unused_ports(6)
    ports = rest[:2], rest[2:]
    config = re.sub(
        r"resolvers cluster\n(.+\n)+\n", "", (DEPLOY / "kubernetes/haproxy.cfg").read_text()
    )
    for api in (0, 1):
        lines = (
            f"server s{n} 127.0.0.1:{each[api]} port {each[1]} check-proto h1"
            for n, each in enumerate(ports)
        )
        config = re.sub(r"server-template pod.*", "\n    ".join(lines), config, count=1)
    # On a busy machine, a health check may take longer than the second between two of them.
    config = config.replace("timeout connect", "timeout check 60s\n    timeout connect")
    (tmp_path / "haproxy.cfg").write_text(config.replace("maxconn 8000", "maxconn 400"))
    binds = {"GRPC_BIND": f"127.0.0.1:{front}", "HTTP_BIND": f"127.0.0.1:{http}"}

    def replica(its_ports):
        """By default, its limit on streams would follow the speed that it measures at its start."""
        return stack.enter_context(serve_apart(its_ports, "--max-streams=256"))

    def serves_both_kinds(server):
        methods = "Recognize", "StreamingRecognize"
        return all(server.metric("paraserve_requests_total", method=each) > 3 for each in methods)

    with ExitStack() as stack, ThreadPoolExecutor() as pool:
        replicas = [replica(each) for each in ports]
        stack.enter_context(running("haproxy", "-f", tmp_path / "haproxy.cfg", **binds))
        eventually(stack.enter_context(Client(binds["GRPC_BIND"])).models)

        def restart_each():
            for index, (server, process) in enumerate(replicas):
                eventually(
                    lambda s=server: (
                        serves_both_kinds(s) and s.metric("paraserve_active", kind="streams") > 1
                    )
                )
                process.terminate()
                assert process.wait(40) == 0
                fresh, _ = replica(ports[index])
                eventually(lambda fresh=fresh: fresh.metric("paraserve_requests_total"))

        restarts, reports = pool.submit(restart_each), []
        while not restarts.done():
            reports.append(load(binds["GRPC_BIND"], 20))
        restarts.result()
    assert all(not each["errors"] and each["transcripts_compared"] > 300 for each in reports)
