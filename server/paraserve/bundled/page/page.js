// Text from the server or from a file's name only ever goes into text nodes.
const $ = (id) => document.getElementById(id);
const PART_BYTES = 1 << 20;
const END = JSON.stringify({ is_speaking: false });

let current = null; // The recording on show.
let stopRecording = null;

function say(text, failed = false) {
  $("status").textContent = text;
  $("status").classList.toggle("failed", failed);
}

function guarded(action) {
  return (event) => Promise.resolve(action(event)).catch((error) => say(error.message, true));
}

async function call(path, options = {}) {
  const headers = { Authorization: `Bearer ${$("key").value.trim()}` };
  const response = await fetch(path, { ...options, headers });
  if (response.ok) return response;
  if (response.status === 401) $("key").hidden = false;
  throw new Error((await response.json()).error.message);
}

async function listModels() {
  // Unlike a GET, a POST carries the page's origin, so a refusal shows before any audio is sent.
  await call("v1/subtitles.srt", { method: "POST", body: "[]" });
  const { data } = await (await call("v1/models")).json();
  $("models").textContent = data.map((model) => model.id).join(" · ");
  say("Speak, or choose a recording.");
}

async function connect(name, audio, settings) {
  await listModels();
  current?.socket.close();
  const url = new URL(".", location.href);
  url.protocol = url.protocol.replace("http", "ws");
  if ($("key").value) url.searchParams.set("api_key", $("key").value.trim());
  const socket = new WebSocket(url);
  const mine = (current = { name, audio, socket, segments: [], done: false });
  $("finals").replaceChildren();
  $("interim").textContent = "";
  $("results").hidden = true;
  $("player").pause();
  $("player").removeAttribute("src");

  socket.onmessage = ({ data }) => mine === current && show(JSON.parse(data));
  socket.onclose = () => {
    if (mine !== current) return;
    if (!mine.done) say("The connection to the server was lost.", true);
    stopRecording?.();
    loadAudio();
  };
  await new Promise((resolve, reject) => {
    socket.onopen = resolve;
    socket.onerror = () => reject(new Error("The server refused the connection."));
  });
  const phrases = $("hotwords").value.split(/[,，、]/).filter((each) => each.trim());
  const hotwords = JSON.stringify(Object.fromEntries(phrases.map((each) => [each, 20])));
  socket.send(JSON.stringify({ ...settings, hotwords }));
  return socket;
}

function show(message) {
  if (message.error) {
    current.done = true;
    return say(message.error, true);
  }
  if (message.mode === "2pass-online") return $("interim").append(message.text);
  $("interim").textContent = "";
  for (const segment of message.segments ?? []) {
    current.segments.push(segment);
    $("finals").append(paragraph(segment));
    $("results").hidden = false;
  }
  current.warnings = [...(current.warnings ?? []), ...(message.warnings ?? [])];
  if (message.is_final) {
    current.done = true;
    const outcome = current.segments.length ? "click a word to hear it." : "no speech was heard.";
    const warnings = current.warnings.map((each) => each.message);
    say([`${current.name}: ${outcome}`, ...warnings].join(" "), warnings.length > 0);
    current.socket.close();
  }
}

function paragraph({ text, words, start_seconds }) {
  const element = document.createElement("p");
  const time = element.appendChild(document.createElement("time"));
  const seconds = Math.floor(start_seconds);
  time.textContent = `${Math.floor(seconds / 60)}:${String(seconds % 60).padStart(2, "0")}`;
  let done = 0;
  for (const word of words) {
    const at = text.indexOf(word.text, done);
    const span = Object.assign(document.createElement("span"), { className: "word", tabIndex: 0 });
    span.textContent = word.text;
    span.onclick = guarded(() => play(word, span));
    span.onkeydown = ({ key }) => key === "Enter" && span.click();
    element.append(text.slice(done, at), span);
    done = at + word.text.length;
  }
  element.append(text.slice(done));
  return element;
}

function loadAudio() {
  const audio = current.audio();
  if (current.loadedBytes === audio.size) return;
  current.loadedBytes = audio.size;
  URL.revokeObjectURL($("player").src);
  $("player").src = URL.createObjectURL(audio);
}

async function play(word, span) {
  const player = $("player");
  loadAudio();
  document.querySelector(".playing")?.classList.remove("playing");
  span.classList.add("playing");
  player.currentTime = word.start_seconds;
  await player.play();
  const watch = () => {
    if (!span.classList.contains("playing")) return;
    if (player.currentTime < word.end_seconds && !player.paused) return requestAnimationFrame(watch);
    player.pause();
    span.classList.remove("playing");
  };
  watch();
}

function wav(packets, rate) {
  const size = packets.reduce((sum, packet) => sum + packet.byteLength, 0);
  const format = Uint32Array.of(16, 0x10001, rate, 2 * rate, 0x100002); // 16-bit mono PCM.
  const header = ["RIFF", Uint32Array.of(36 + size), "WAVEfmt ", format, "data", Uint32Array.of(size)];
  return new Blob([...header, ...packets], { type: "audio/wav" });
}

async function record() {
  if (!navigator.mediaDevices) throw new Error("Browsers give the microphone only to HTTPS or localhost.");
  const stream = await navigator.mediaDevices.getUserMedia({ audio: { channelCount: 1, noiseSuppression: false } });
  const context = new AudioContext();
  const release = () => {
    stream.getTracks().forEach((track) => track.stop());
    context.close();
  };
  try {
    await context.audioWorklet.addModule("microphone.js");
    const packets = [];
    const settings = { mode: "2pass", audio_fs: context.sampleRate };
    const socket = await connect("Microphone", () => wav(packets, context.sampleRate), settings);
    const node = new AudioWorkletNode(context, "microphone", { channelCount: 1, channelCountMode: "explicit" });
    node.port.onmessage = ({ data }) => {
      if (socket.readyState === WebSocket.OPEN) socket.send(data ?? END);
      if (data) packets.push(data);
      else release();
    };
    context.createMediaStreamSource(stream).connect(node).connect(context.destination);
    setRecording(() => {
      node.port.postMessage("stop");
      setRecording(null);
    });
    say("Listening…");
  } catch (error) {
    release();
    throw error;
  }
}

function setRecording(stop) {
  stopRecording = stop;
  $("record").textContent = stop ? "Stop" : "Speak";
  document.body.classList.toggle("recording", Boolean(stop));
}

async function transcribe(file) {
  if (!file) return;
  stopRecording?.();
  const socket = await connect(file.name, () => file, { mode: "offline", wav_format: "others" });
  say(`${file.name}: transcribing…`);
  const isOpen = () => socket.readyState === WebSocket.OPEN;
  for (let start = 0; start < file.size && isOpen(); start += PART_BYTES) {
    socket.send(await file.slice(start, start + PART_BYTES).arrayBuffer());
    while (socket.bufferedAmount > 4 * PART_BYTES && isOpen()) await new Promise((go) => setTimeout(go, 5));
  }
  if (isOpen()) socket.send(END);
}

async function download({ target }) {
  const { format } = target.dataset;
  const response = await call(`v1/subtitles.${format}`, { method: "POST", body: JSON.stringify(current.segments) });
  const link = document.createElement("a");
  link.href = URL.createObjectURL(await response.blob());
  link.download = `${current.name.replace(/\.[^.]*$/, "")}.${format}`;
  link.click();
}

$("record").onclick = guarded(async () => {
  if (stopRecording) return stopRecording();
  $("record").disabled = true;
  await record().finally(() => ($("record").disabled = false));
});
$("choose").onclick = () => $("file").click();
$("file").onchange = guarded(({ target }) => transcribe(target.files[0]).finally(() => (target.value = "")));
$("key").onchange = guarded(listModels);
document.querySelectorAll("[data-format]").forEach((button) => (button.onclick = guarded(download)));
document.ondragover = document.ondragleave = document.ondrop = guarded((event) => {
  event.preventDefault();
  document.body.classList.toggle("dragging", event.type === "dragover");
  if (event.type === "drop") return transcribe(event.dataTransfer.files[0]);
});
guarded(listModels)();
