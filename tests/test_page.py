"""The page, in headless Chromium with a file for its microphone. SCREENSHOTS names a folder."""

import base64
import math
import os
import re
import shutil
import threading
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from unittest import mock

import pytest
import srt
import webvtt
from playwright.sync_api import expect, sync_playwright

from paraserve.models.paraformer.offline import OfflineParaformer
from paraserve.settings import Security
from support import RATE, TEXTS, clip, encoded, eventually, pcm, serve, with_pauses

pytestmark = pytest.mark.programs
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    microphone = tmp_path_factory.mktemp("page") / "microphone.wav"
    # It plays in a loop, so a sentence that a busy machine garbles comes again.
    microphone.write_bytes(encoded(with_pauses(["beijing"], 1.2)))
    flags = ["--use-fake-ui-for-media-stream", "--use-fake-device-for-media-stream"]
    flags.append(f"--use-file-for-fake-audio-capture={microphone}")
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
        # A late greeting would replace the status that a test waits for.
        expect(page.locator("#status")).to_have_text(re.compile("Speak, or|Enter an API key"))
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


# The browser's fake microphone starts before the page listens, and drops sound on a busy machine.
# So the page hears these samples instead. Its socket then sends only `packetsAllowed` packets.
SPEAK = """([encoded, rate]) => {
    const samples = new Int16Array(Uint8Array.from(atob(encoded), (c) => c.charCodeAt()).buffer);
    const buffer = new AudioBuffer({length: samples.length, sampleRate: rate});
    buffer.copyToChannel(Float32Array.from(samples, (each) => each / 32768), 0);
    AudioContext.prototype.createMediaStreamSource = function () {
        const source = new AudioBufferSourceNode(this, {buffer});
        source.start();
        return source;
    };

    const send = WebSocket.prototype.send;
    const waiting = [];
    let packetsAllowed = 0;
    let packetsSent = 0;
    const flush = () => {
        while (waiting.length && packetsSent < packetsAllowed) {
            const [socket, message] = waiting.shift();
            if (message.includes("input_audio_buffer.append")) packetsSent++;
            send.call(socket, message);
        }
    };
    WebSocket.prototype.send = function (message) {
        waiting.push([this, message]);
        flush();
    };
    window.allowPackets = (count) => {
        packetsAllowed = count;
        flush();
    };
}"""


def send_up_to(page, seconds):
    page.evaluate("(count) => allowPackets(count)", 10 * seconds)


def set_speed(page, speed):
    page.locator("#player").evaluate(
        "(player, speed) => { player.playbackRate = player.defaultPlaybackRate = speed }", speed
    )


def step_to(page, word):
    """Moves a player at speed 0 on by a little for each frame drawn, so that no word is missed."""
    page.wait_for_function(
        """(word) => {
            if (document.querySelector(".playing")?.textContent == word) return true;
            document.querySelector("#player").currentTime += 0.04;
        }""",
        arg=word,
    )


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
        speech = pcm(with_pauses(["beijing", "window", "weather"], 1.2))
        page.evaluate(SPEAK, [base64.b64encode(speech).decode(), RATE])
        page.get_by_role("button", name="Speak").press("Enter")
        send_up_to(page, 2.5)
        expect(page.locator("#interim")).to_contain_text("北京")
        expect(page.get_by_role("button", name="Stop")).to_be_focused()
        send_up_to(page, 15)
        finals = page.locator("#finals p")
        expect(finals.first).to_contain_text("申办成功。")
        expect(page.locator("#interim")).to_contain_text("欢迎")
        screenshot(page, "speaking")
        page.get_by_role("button", name="Stop").dblclick()
        send_up_to(page, math.inf)
        expect(page.locator("#status")).to_contain_text("click a word")
        expect(finals).to_have_count(3)
        expect(page.locator("#interim")).to_be_empty()

        page.wait_for_timeout(600)  # Any sooner, the click would count as part of a double click.
        page.get_by_role("button", name="Speak").click()
        expect(finals.nth(3)).to_be_visible()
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
        set_speed(page, 0)
        page.locator(".word", has_text="Please").click()
        expect(page.locator(".playing")).to_have_text("Please")
        start = page.locator("#player").evaluate("p => p.currentTime")
        assert start == pytest.approx(second.start.total_seconds(), abs=0.01)
        step_to(page, "window.")
        set_speed(page, 1)
        expect(page.locator(".playing")).to_have_count(0)

        set_speed(page, 0)
        for key in ["ArrowLeft"] * 20 + ["Enter"]:
            page.keyboard.press(key)
        expect(page.locator(".playing")).to_have_text("北")
        step_to(page, "京")
        page.keyboard.press("Space")
        expect(page.locator(".playing")).to_have_count(0)
        page.keyboard.press("Tab")
        expect(page.locator("#player")).to_be_focused()


def test_text_is_copied_and_saved_without_its_times(browser, server):
    with opened(browser, server) as page:
        page.context.grant_permissions(["clipboard-read", "clipboard-write"])
        choose(page, encoded(with_pauses(["tuhao"] * 2, 1.5)))
        expect(page.locator("#status")).to_contain_text("click a word")
        expect(page.locator("#finals p")).to_have_count(2)
        page.get_by_role("button", name="Copy").click()
        expect(page.locator("#status")).to_have_text("Copied.")
        expected = f"{TEXTS['tuhao']}。\n" * 2
        assert page.evaluate("navigator.clipboard.readText()") == expected
        assert downloaded(page, "Save text").path().read_text("utf-8") == expected
        selected = page.locator("#finals").evaluate(
            "e => (getSelection().selectAllChildren(e), `${getSelection()}`)"
        )
        assert selected.split() == expected.split()


@contextmanager
def model_that_stops(after_seconds):
    """It decodes that much audio, and then nothing until the block ends."""
    real_run = OfflineParaformer.run
    block_ended = threading.Event()
    decoded_seconds = 0

    def run(model, batch):
        nonlocal decoded_seconds
        if decoded_seconds >= after_seconds:
            block_ended.wait()
        decoded_seconds += sum(len(each.samples) for each in batch) / RATE
        return real_run(model, batch)

    with mock.patch.object(OfflineParaformer, "run", run):
        try:
            yield
        finally:
            block_ended.set()


def test_a_long_file_shows_progress_and_keeps_its_text_when_cancelled(browser, options):
    sentences = ["window", "beijing"] * 40
    with (
        serve(["demo"], replace(options, threads=1, batch_size=1)) as server,
        opened(browser, server) as page,
        model_that_stops(after_seconds=160),
    ):
        choose(page, encoded(with_pauses(sentences), format="FLAC"))
        page.wait_for_function("() => document.querySelectorAll('#finals p').length > 20")
        assert 0 < page.locator("#progress").evaluate("p => p.value") < 1
        expect(page.locator("#finals p").last).to_be_in_viewport()
        screenshot(page, "progress")
        page.get_by_role("button", name="Cancel").click()
        expect(page.locator("#status")).to_contain_text("The text so far is kept")
        eventually(lambda: server.metric("paraserve_active") == 0)
        assert 20 < page.locator("#finals p").count() < len(sentences)


def test_nothing_replaces_a_transcript_unasked(browser, server):
    with opened(browser, server) as page:
        choose(page, (Path(__file__).parent / "audio/name.flac").read_bytes())
        expect(page.locator("#status")).to_contain_text("click a word")
        asked = questions(page, accept=False)
        choose(page, encoded(clip("window")))
        page.get_by_role("button", name="Speak").click()
        with page.expect_event("dialog", lambda dialog: dialog.type == "beforeunload"):
            page.evaluate("setTimeout(() => location.reload())")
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
