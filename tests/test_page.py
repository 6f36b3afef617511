"""The page, in headless Chromium with a file for its microphone. SCREENSHOTS names a folder."""

import os
import shutil
from contextlib import contextmanager

import pytest
import srt
import webvtt
from playwright.sync_api import expect, sync_playwright

from paraserve.settings import Security
from support import CLIPS, TEXTS, encoded, serve, with_pauses

pytestmark = pytest.mark.programs
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    microphone = tmp_path_factory.mktemp("page") / "microphone.wav"
    microphone.write_bytes(encoded(with_pauses(["beijing", "window", "weather"], 1.2)))
    flags = ["--use-fake-ui-for-media-stream", "--use-fake-device-for-media-stream"]
    flags.append(f"--use-file-for-fake-audio-capture={microphone}%noloop")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)


@contextmanager
def opened(browser, server):
    with browser.new_context(viewport={"width": 860, "height": 480}) as context:
        page, faults, hosts = context.new_page(), [], set()
        page.on("pageerror", faults.append)
        page.on(
            "request", lambda request: hosts.add(request.url.removeprefix("blob:").split("/")[2])
        )
        page.goto(f"http://{server.http}/")
        yield page
    assert (faults, hosts) == ([], {server.http})


def screenshot(page, name):
    if folder := os.environ.get("SCREENSHOTS"):
        page.screenshot(path=f"{folder}/{name}.png")


def downloaded(page, label):
    with page.expect_download() as download:
        page.get_by_text(label).click()
    return download.value


def test_speaking_shows_interims_then_finals_whose_words_play(browser, server):
    with opened(browser, server) as page:
        page.get_by_role("button", name="Speak").click()
        expect(page.locator("#interim")).to_contain_text("北京")
        finals = page.locator("#finals p")
        expect(finals.first).to_contain_text("申办成功。")
        expect(page.locator("#interim")).to_contain_text("欢迎")
        screenshot(page, "speaking")
        page.get_by_role("button", name="Stop").click()
        expect(page.locator("#status")).to_contain_text("click a word")
        expect(finals).to_have_count(3)
        expect(page.locator("#interim")).to_be_empty()

        second = list(srt.parse(downloaded(page, "SRT").path().read_text("utf-8")))[1]
        assert second.content == "Please open the window."
        page.locator(".word", has_text="Please").click()
        expect(page.locator(".playing")).to_have_count(0)
        start, end = page.locator("#player").evaluate("p => [p.played.start(0), p.played.end(0)]")
        assert start == pytest.approx(second.start.total_seconds(), abs=0.01)
        assert start + 0.1 < end < second.end.total_seconds()


def test_a_dropped_files_name_stays_text_and_errors_are_shown(browser, server):
    drop = """([name, bytes]) => {
        const dataTransfer = new DataTransfer();
        dataTransfer.items.add(new File([new Uint8Array(bytes)], name));
        document.body.dispatchEvent(new DragEvent("drop", {dataTransfer, bubbles: true}));
    }"""
    name = "<img src=x onerror=alert(1)>.flac"
    with opened(browser, server) as page:
        page.evaluate(drop, [name, list((CLIPS / "tuhao.flac").read_bytes())])
        expect(page.locator("#status")).to_have_text(f"{name}: click a word to hear it.")
        assert page.locator("img").count() == 0
        assert webvtt.read(downloaded(page, "VTT").path())[0].text == f"{TEXTS['tuhao']}。"
        screenshot(page, "file")
        page.evaluate(drop, ["notes.txt", list(b"no sound in this file")])
        expect(page.locator("#status.failed")).to_contain_text("cannot be decoded")
        expect(page.locator("#finals")).to_be_empty()


def test_a_key_is_asked_for(browser, options):
    with (
        serve(["demo"], options, security=Security(api_keys=["k"])) as server,
        opened(browser, server) as page,
    ):
        page.get_by_label("API key").fill("k")
        page.locator("#file").set_input_files(CLIPS / "hello.flac")
        expect(page.locator("#finals")).to_contain_text(TEXTS["hello"])


def test_another_sites_page_cannot_use_the_apis(browser, server, options):
    attempt = """async (host) => {
        const socket = new WebSocket(`ws://${host}`);
        const opened = new Promise((go) => (socket.onopen = socket.onerror = (e) => go(e.type)));
        const asked = fetch(`http://${host}/v1/models`, {headers: {Authorization: "Bearer x"}});
        return [await opened, await asked.then((response) => response.status, () => "refused")];
    }"""
    friendly = Security(origins=[f"http://{server.http}"])
    for security, expected in ((Security(), ["error", "refused"]), (friendly, ["open", 200])):
        with serve(["demo"], options, security=security) as other, browser.new_context() as context:
            page = context.new_page()
            page.goto(f"http://{server.http}/healthz")
            assert page.evaluate(attempt, other.http) == expected
