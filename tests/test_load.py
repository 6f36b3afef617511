"""The load tester sees what it is meant to see."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from unittest import mock

import pytest

from paraserve.models.paraformer.offline import OfflineParaformer
from paraserve.settings import Limits
from paraserve.tools.load import display, runner
from paraserve.tools.load.plan import Plan, decode_alone, read_clips
from paraserve.tools.load.report import Latency, Report
from paraserve.tools.load.traffic import Tally
from support import CLIPS, eventually, held_model, serve

CLIPS_SENT = read_clips([CLIPS / "beijing.flac"])


def test_changed_transcripts_are_counted(server):
    # Requests at a fixed rate are sent however late the tester is, so some are always compared.
    plan = Plan(server.address, concurrency=2, rate=10, seconds=0.3)
    report = runner.measure(plan, [replace(CLIPS_SENT[0], text_alone="something else")], 1)
    assert report.transcripts_changed == report.transcripts_compared > 0


def test_a_backlog_counts_as_latency_and_refusals_as_errors(options):
    """The model waits for the last refusal, which is due 975 ms after the first request."""

    def all_others_are_refused():
        return server.metric("paraserve_requests_total", status="RESOURCE_EXHAUSTED") == 32

    with serve(["demo"], options, limits=Limits(requests=8)) as server:
        plan = Plan(server.address, rate=40, seconds=1)
        clips = decode_alone(plan, CLIPS_SENT)
        with ThreadPoolExecutor(1) as pool, held_model(OfflineParaformer):
            measuring = pool.submit(runner.measure, plan, clips, 1)
            eventually(all_others_are_refused)
    report = measuring.result()
    assert report.latency["request"].p99_ms >= 500
    assert report.latency["request"].count == 8
    assert report.errors == {"RESOURCE_EXHAUSTED": 32}


def report_for(plan, limit, cpu_share=0.1, processes=1):
    tally = Tally(wall_seconds=1, cpu_share=cpu_share)
    tally.latencies["final"].append(0.1 if plan.streams <= limit else 9)
    return Report.of(plan, [tally] * processes)


@pytest.mark.parametrize(("start", "limit"), [(1, 13), (64, 13), (4, 0), (1, 1), (100, 1000)])
def test_the_ramp_finds_the_most_streams(start, limit, tmp_path):
    reports = list(runner.ramp(Plan("", streams=start), 600, lambda plan: report_for(plan, limit)))
    assert 0.95 * limit <= runner.most_streams(reports, 600) <= limit
    display.plot(reports, 600, tmp_path / "ramp.svg")
    assert "Live streams" in (tmp_path / "ramp.svg").read_text()


@pytest.mark.parametrize(("cores", "processes", "limited"), [(8, 4, False), (2, 2, True)])
def test_an_overworked_tester_adds_processes_or_says_so(cores, processes, limited):
    def run(plan, clips, processes):
        return report_for(plan, 9, cpu_share=min(1, 3 / processes), processes=processes)

    with (
        mock.patch.object(runner, "_run", run),
        mock.patch.object(runner, "usable_cores", return_value=cores),
    ):
        report = runner.measure(Plan("", streams=1), [])
    assert (report.processes, report.tester_was_the_limit) == (processes, limited)


def test_percentiles():
    assert Latency.of([number / 1000 for number in range(101)]) == Latency(101, 50, 95, 99)
