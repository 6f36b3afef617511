// The page's controls. Text from the server or from a file's name only ever goes into text nodes.
import { Player, wav } from "./player.js";
import { Server } from "./server.js";
import { Transcript } from "./transcript.js";

const $ = (id) => document.getElementById(id);
const RETRY_MS = 2000;
// The second click of a double click must not undo the first.
const DOUBLE_CLICK_MS = 500;
const MICROPHONE_ERRORS = {
  NotAllowedError: "The microphone is blocked. Allow it in the browser's address bar, then press Speak.",
  NotFoundError: "No microphone was found.",
  NotReadableError: "The microphone cannot be opened; another program may be using it.",
};

const server = new Server(() => $("key").value.trim());
const player = new Player($("player"), (seconds) => transcript.highlight(seconds));
const transcript = new Transcript($("transcript"), $("finals"), $("interim"), guarded((seconds) => player.play(seconds)));
let shown = null; // The recording on show: its name, its audio, and for dictation its packets and rate.
let job = null; // What is under way: its `stop`, and whether it is `live`.
let unsaved = false;
let retry = null;
let toggledAt = -Infinity;

function say(text, failed = false) {
  clearTimeout(retry);
  $("status").textContent = text;
  $("status").classList.toggle("failed", failed);
}

function guarded(action) {
  return async (event) => {
    try {
      await action(event);
    } catch (error) {
      report(error);
    }
  };
}

function report(error) {
  if (error.status === 401) {
    const typed = Boolean($("key").value);
    $("key").hidden = false;
    $("key").focus();
    return say(typed ? "That key is not one of this server's." : "Enter an API key to begin.", typed);
  }
  say(error.message, true);
  if (error.status === 0 || error.status === 503) retry = setTimeout(guarded(greet), RETRY_MS);
}

async function greet() {
  $("models").textContent = (await server.models()).join(" · ");
  if (!job) say("Speak, or choose a recording.");
}

function hotwords() {
  return $("hotwords").value.split(/[,，、]/).map((each) => each.trim()).filter(Boolean);
}

function mayReplace() {
  return !unsaved || confirm("Replace this transcript? It has not been copied or saved.");
}

function setJob(next) {
  job = next;
  $("record").textContent = job?.listening ? "Stop" : "Speak";
  document.body.classList.toggle("recording", Boolean(job?.listening));
  $("working").hidden = !job || job.live;
  if (!job) transcript.showInterim("");
}

function show(recording) {
  shown = recording;
  unsaved = false;
  transcript.clear();
  player.set(recording.audio);
  $("results").hidden = true;
}

function add(segments, origin) {
  if (!segments.length) return;
  unsaved = true;
  $("results").hidden = false;
  transcript.add(segments, origin);
}

function conclude(name, found, warnings) {
  const outcome = found ? "click a word to hear it." : "no speech was heard.";
  say([`${name}: ${outcome}`, ...warnings.map((each) => each.message)].join(" "), warnings.length > 0);
}

// The old transcript stays until the new one has its first words.
async function transcribe(recording) {
  if (job) throw new Error(`${job.live ? "Stop" : "Cancel"} first.`);
  if (!mayReplace()) return;
  const { name, audio } = recording;
  const controller = new AbortController();
  let found = false;
  const advance = (stage, fraction) => {
    $("progress").value = fraction;
    if (!$("status").textContent.endsWith(stage)) say(`${name}: ${stage}`);
  };
  const onEvent = ({ segments, progress }) => {
    if (segments.length && !found) show(recording);
    found ||= segments.length > 0;
    add(segments);
    advance("transcribing…", progress);
  };
  const onUpload = (fraction) => (fraction < 1 ? advance("sending…", fraction) : advance("transcribing…", 0));
  setJob({ live: false, stop: () => controller.abort() });
  advance("sending…", 0);
  try {
    await server.models(); // A browser may hide a refusal that comes while it is still sending.
    controller.signal.throwIfAborted();
    const done = await server.transcribe(audio, hotwords(), { signal: controller.signal, onUpload, onEvent });
    conclude(name, found, done.warnings ?? []);
  } catch (error) {
    if (!controller.signal.aborted) throw error;
    say(`${name}: cancelled.${found ? " The text so far is kept." : ""}`);
  } finally {
    setJob(null);
  }
}

async function openMicrophone(rate) {
  if (!navigator.mediaDevices) throw new Error("Browsers give the microphone only to HTTPS or localhost.");
  const stream = await navigator.mediaDevices.getUserMedia({ audio: { channelCount: 1, noiseSuppression: false } }).catch((error) => {
    throw new Error(MICROPHONE_ERRORS[error.name] ?? "The microphone cannot be opened.");
  });
  const context = new AudioContext({ sampleRate: rate });
  await context.audioWorklet.addModule("microphone.js");
  const node = new AudioWorkletNode(context, "microphone", { channelCount: 1, channelCountMode: "explicit" });
  return {
    rate: context.sampleRate,
    port: node.port,
    start: () => context.createMediaStreamSource(stream).connect(node).connect(context.destination),
    release() {
      stream.getTracks().forEach((track) => track.stop());
      if (context.state !== "closed") context.close();
    },
  };
}

// Speaking again goes on from earlier dictation.
async function dictate() {
  if (!shown?.packets && !mayReplace()) return;
  setJob({ live: true, stop() {} });
  let microphone;
  try {
    microphone = await openMicrophone(shown?.rate);
    const socket = await server.listen(microphone.rate, hotwords());
    if (!shown?.packets) show({ name: "Microphone", packets: [], rate: microphone.rate });
    await follow(microphone, socket, shown);
  } finally {
    microphone?.release();
    setJob(null);
  }
}

function follow(microphone, socket, recording) {
  const { packets, rate } = recording;
  const origin = packets.reduce((sum, packet) => sum + packet.length, 0) / rate;
  const send = (type, fields) => socket.readyState === WebSocket.OPEN && socket.send(JSON.stringify({ type: `input_audio_buffer.${type}`, ...fields }));
  const warnings = [];
  microphone.port.onmessage = ({ data }) => {
    if (data) {
      packets.push(data);
      return send("append", { audio: btoa(Array.from(new Uint8Array(data.buffer), (byte) => String.fromCharCode(byte)).join("")) });
    }
    microphone.release();
    send("commit");
    send("clear"); // Its answer comes after all the text.
  };
  microphone.start();
  const stop = () => {
    microphone.port.postMessage("stop");
    setJob({ live: true, stop() {} });
  };
  setJob({ live: true, listening: true, stop });
  say("Listening…");
  const keepAudio = () => player.set((recording.audio = wav(packets, rate)));
  return new Promise((resolve, reject) => {
    socket.onclose = () => reject(Object.assign(new Error("The connection to the server was lost."), { status: 0 }));
    socket.onmessage = ({ data }) => {
      const event = JSON.parse(data);
      if (event.error) reject(new Error(event.error.message));
      if ("interim" in event) transcript.showInterim(event.interim);
      if (event.segments) {
        transcript.showInterim("");
        add(event.segments, origin);
        warnings.push(...(event.warnings ?? []));
        if (!player.audio || $("player").paused) keepAudio();
      }
      if (event.type.endsWith("cleared")) resolve(conclude(recording.name, transcript.segments.length > 0, warnings));
    };
  }).finally(() => {
    socket.close();
    keepAudio();
  });
}

function transcribeFiles(files, isFolder = false) {
  if (isFolder) throw new Error("That is a folder; drop one recording from it.");
  if (files.length > 1) throw new Error("Drop one recording at a time.");
  if (files.length) return transcribe({ name: files[0].name, audio: files[0] });
}

async function save(format) {
  const text = format === "txt" ? new Blob([transcript.text]) : await server.subtitles(format, transcript.segments);
  const link = document.createElement("a");
  link.href = URL.createObjectURL(text);
  link.download = `${shown.name.replace(/\.[^.]*$/, "")}.${format}`;
  link.click();
  unsaved = false;
}

async function copy() {
  if (!navigator.clipboard) throw new Error("Browsers allow Copy only on HTTPS or localhost; use Save text.");
  await navigator.clipboard.writeText(transcript.text);
  unsaved = false;
  say("Copied.");
}

$("record").onclick = guarded(({ timeStamp }) => {
  if (timeStamp - toggledAt < DOUBLE_CLICK_MS) return;
  toggledAt = timeStamp;
  if (job && !job.live) throw new Error("Cancel first.");
  return job ? job.stop() : dictate();
});
$("cancel").onclick = () => {
  job?.stop();
  $("choose").focus();
};
$("choose").onclick = () => $("file").click();
$("file").onchange = guarded(({ target }) => {
  const files = [...target.files];
  target.value = "";
  return transcribeFiles(files);
});
$("again").onclick = guarded(() => transcribe(shown));
$("copy").onclick = guarded(copy);
$("key").onchange = guarded(greet);
document.querySelectorAll("[data-format]").forEach((button) => (button.onclick = guarded(() => save(button.dataset.format))));
document.ondragover = document.ondragleave = document.ondrop = guarded((event) => {
  const { files, items, types } = event.dataTransfer;
  if (!types.includes("Files")) return;
  event.preventDefault();
  document.body.classList.toggle("dragging", event.type === "dragover");
  if (event.type === "drop") return transcribeFiles(files, items[0].webkitGetAsEntry()?.isDirectory);
});
window.onbeforeunload = (event) => {
  if (unsaved || job) event.preventDefault();
};
guarded(greet)();
