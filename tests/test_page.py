"""The page, in headless Chromium with a file for its microphone. SCREENSHOTS names a folder."""

import os
import shutil
import time
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import pytest
import srt
import webvtt
from playwright.sync_api import expect, sync_playwright

from paraserve.models.paraformer.offline import OfflineParaformer
from paraserve.settings import Security
from support import TEXTS, clip, encoded, eventually, serve, with_pauses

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


DROP = """(files) => {
    const dataTransfer = new DataTransfer();
    for (const [name, bytes] of files)
        dataTransfer.items.add(new File([new Uint8Array(bytes)], name));
    document.body.dispatchEvent(new DragEvent("drop", {dataTransfer, bubbles: true}));
}"""


def choose(page, data, name="talk.wav"):
    page.locator("#file").set_input_files({"name": name, "mimeType": "", "buffer": data})


def questions(page, *, accept):
    asked = []
    page.on(
        "dialog",
        lambda each: (asked.append(each.type), each.accept() if accept else each.dismiss()),
    )
    return asked


def test_speaking_shows_interims_then_finals_and_speaking_again_adds_to_them(browser, server):
    with opened(browser, server) as page:
        page.get_by_role("button", name="Speak").press("Enter")
        expect(page.locator("#interim")).to_contain_text("北京")
        expect(page.get_by_role("button", name="Stop")).to_be_focused()
        finals = page.locator("#finals p")
        expect(finals.first).to_contain_text("申办成功。")
        expect(page.locator("#interim")).to_contain_text("欢迎")
        screenshot(page, "speaking")
        page.get_by_role("button", name="Stop").dblclick()
        expect(page.locator("#status")).to_contain_text("click a word")
        expect(finals).to_have_count(3)
        expect(page.locator("#interim")).to_be_empty()

        page.wait_for_timeout(600)
        page.get_by_role("button", name="Speak").click()
        expect(finals).to_have_count(4)
        page.get_by_role("button", name="Stop").click()
        expect(page.locator("#status")).to_contain_text("click a word")
        cues = list(srt.parse(downloaded(page, "SRT").path().read_text("utf-8")))
        assert cues[1].content == "Please open the window."
        assert cues[2].end < cues[3].start


@pytest.mark.parametrize("kind", ["WAV", "MP3"])
def test_it_plays_on_from_a_word_by_mouse_or_keyboard(browser, server, kind):
    with opened(browser, server) as page:
        choose(page, encoded(with_pauses(["beijing", "window"]), format=kind), f"a.{kind}")
        expect(page.locator("#status")).to_contain_text("click a word")
        second = list(srt.parse(downloaded(page, "SRT").path().read_text("utf-8")))[1]
        page.locator(".word", has_text="Please").click()
        page.wait_for_function("() => document.querySelector('.playing')?.textContent == 'window.'")
        start = page.locator("#player").evaluate("p => p.played.start(0)")
        assert start == pytest.approx(second.start.total_seconds(), abs=0.01)
        expect(page.locator(".playing")).to_have_count(0)

        for key in ["ArrowLeft"] * 20 + ["Enter"]:
            page.keyboard.press(key)
        page.wait_for_function("() => document.querySelector('.playing')?.textContent == '京'")
        page.keyboard.press("Space")
        expect(page.locator(".playing")).to_have_count(0)
        page.keyboard.press("Tab")
        expect(page.locator("#player")).to_be_focused()


def test_text_is_copied_and_saved_without_its_times(browser, server):
    with opened(browser, server) as page:
        page.context.grant_permissions(["clipboard-read", "clipboard-write"])
        choose(page, encoded(with_pauses(["tuhao"] * 2, 1.5)))
        expect(page.locator("#finals p")).to_have_count(2)
        page.get_by_role("button", name="Copy").click()
        expected = f"{TEXTS['tuhao']}。\n" * 2
        assert page.evaluate("navigator.clipboard.readText()") == expected
        assert downloaded(page, "Save text").path().read_text("utf-8") == expected
        selected = page.locator("#finals").evaluate(
            "e => (getSelection().selectAllChildren(e), `${getSelection()}`)"
        )
        assert selected.split() == expected.split()


def test_a_long_file_shows_progress_and_keeps_its_text_when_cancelled(browser, server):
    with opened(browser, server) as page:
        real_run = OfflineParaformer.run
        with mock.patch.object(
            OfflineParaformer, "run", lambda *each: time.sleep(0.5) or real_run(*each)
        ):
            choose(page, encoded(with_pauses(["window", "beijing"] * 100), format="FLAC"))
            page.wait_for_function("() => document.querySelectorAll('#finals p').length > 20")
            assert 0 < page.locator("#progress").evaluate("p => p.value") < 1
            expect(page.locator("#finals p").last).to_be_in_viewport()
            screenshot(page, "progress")
            page.get_by_role("button", name="Cancel").click()
            expect(page.locator("#status")).to_contain_text("The text so far is kept")
            eventually(lambda: server.metric("paraserve_active") == 0)
        assert 20 < page.locator("#finals p").count() < 400


def test_nothing_replaces_a_transcript_unasked(browser, server):
    with opened(browser, server) as page:
        choose(page, (Path(__file__).parent / "audio/name.flac").read_bytes())
        expect(page.locator("#status")).to_contain_text("click a word")
        asked = questions(page, accept=False)
        choose(page, encoded(clip("window")))
        page.get_by_role("button", name="Speak").click()
        page.evaluate("setTimeout(() => location.reload())")
        page.wait_for_timeout(500)
        assert asked == ["confirm", "confirm", "beforeunload"]
        downloaded(page, "Save text")
        page.evaluate(DROP, [["notes.txt", list(b"no sound in this file")]])
        expect(page.locator("#status.failed")).to_contain_text("cannot be decoded")
        page.evaluate(DROP, [["a.wav", []], ["b.wav", []]])
        expect(page.locator("#status.failed")).to_contain_text("one recording at a time")
        expect(page.locator("#finals")).to_have_text("你好，李明。")
        page.get_by_label("Hotwords").fill("黎明, Boeing 747")
        page.get_by_role("button", name="Transcribe again").click()
        expect(page.locator("#finals")).to_have_text("你好，黎明。")
        expect(page.locator("#status")).to_contain_text("“Boeing 747”")


def test_a_files_name_stays_text_and_a_format_that_cannot_play_says_so(browser, server):
    name = "<img src=x onerror=alert(1)>.aiff"
    with opened(browser, server) as page:
        page.evaluate(DROP, [[name, list(encoded(clip("tuhao"), format="AIFF"))]])
        expect(page.locator("#status")).to_have_text(f"{name}: click a word to hear it.")
        assert page.locator("img").count() == 0
        assert webvtt.read(downloaded(page, "VTT").path())[0].text == f"{TEXTS['tuhao']}。"
        page.locator(".word").first.click()
        expect(page.locator("#status")).to_contain_text("cannot play that format")


def test_text_can_be_saved_while_the_server_is_away_and_its_return_is_noticed(browser, server):
    with opened(browser, server) as page:
        choose(page, encoded(clip("window")))
        expect(page.locator("#status")).to_contain_text("click a word")
        page.context.set_offline(True)
        page.get_by_text("Save SRT").click()
        expect(page.locator("#status")).to_have_text("The server cannot be reached.")
        assert (
            downloaded(page, "Save text").path().read_text().startswith("Please open the window.\n")
        )
        page.context.set_offline(False)
        expect(page.locator("#status")).to_have_text("Speak, or choose a recording.")


def test_a_refused_microphone_is_explained(browser, server):
    with opened(browser, server) as page:
        page.evaluate(
            "() => { navigator.mediaDevices.getUserMedia ="
            " () => Promise.reject(new DOMException('x', 'NotAllowedError')) }"
        )
        page.get_by_role("button", name="Speak").click()
        expect(page.locator("#status")).to_contain_text("The microphone is blocked")


def test_a_key_is_asked_for_and_stays_out_of_the_socket(browser, options):
    with (
        serve(["demo"], options, security=Security(api_keys=["the-key"])) as server,
        opened(browser, server) as page,
    ):
        expect(page.locator("#status")).to_have_text("Enter an API key to begin.")
        for key, status in (
            ("密", "That key is not"),
            ("the-key", "Speak, or"),
            ("no", "That key is not"),
        ):
            page.get_by_label("API key").fill(key)
            page.keyboard.press("Enter")
            expect(page.locator("#status")).to_contain_text(status)
        page.get_by_label("API key").fill("the-key")
        with page.expect_websocket() as socket:
            page.get_by_role("button", name="Speak").click()
        assert "the-key" not in socket.value.url
        expect(page.locator("#finals")).to_contain_text("申办成功")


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
