// Every call to the server.
const UNREACHABLE = "The server cannot be reached.";

export class Refusal extends Error {
  constructor(message, status = 0) {
    super(message);
    this.status = status;
  }
}

export class Server {
  constructor(readKey) {
    this.readKey = readKey;
  }

  get headers() {
    const key = this.readKey();
    if (/[^!-~]/.test(key)) throw new Refusal("", 401);
    return key ? { Authorization: `Bearer ${key}` } : {};
  }

  async call(path, options = {}) {
    const response = await fetch(path, { ...options, headers: this.headers }).catch(() => {
      throw new Refusal(UNREACHABLE);
    });
    if (!response.ok) throw refusal(await response.text(), response.status);
    return response;
  }

  async models() {
    return (await (await this.call("v1/models")).json()).data.map((model) => model.id);
  }

  async subtitles(format, segments) {
    return (await this.call(`v1/subtitles.${format}`, { method: "POST", body: JSON.stringify(segments) })).blob();
  }

  // Unlike fetch, XMLHttpRequest tells how an upload is getting on.
  transcribe(file, hotwords, { signal, onUpload, onEvent }) {
    const form = new FormData();
    form.set("stream", "true");
    form.set("timestamp_granularities[]", "word");
    form.set("hotwords", hotwords.join(","));
    form.set("file", file);
    const request = new XMLHttpRequest();
    request.open("POST", "v1/audio/transcriptions");
    for (const [name, value] of Object.entries(this.headers)) request.setRequestHeader(name, value);
    signal.onabort = () => request.abort();
    return new Promise((resolve, reject) => {
      let read = 0;
      request.upload.onprogress = ({ loaded, total }) => onUpload(loaded / total);
      request.onprogress = () => {
        const text = request.responseText;
        for (let end; (end = text.indexOf("\n\n", read)) >= 0 && request.status === 200; read = end + 2) {
          const event = JSON.parse(text.slice(read + "data: ".length, end));
          if (event.error) reject(new Refusal(event.error.message, 500));
          else if (event.type.endsWith("done")) resolve(event);
          else onEvent(event);
        }
      };
      request.onloadend = () => {
        request.onprogress();
        reject(request.status > 200 ? refusal(request.responseText, request.status) : new Refusal(UNREACHABLE));
      };
      request.send(form);
    });
  }

  // A client secret keeps the key out of the socket's handshake.
  async listen(rate, keywords) {
    const secret = await (await this.call("v1/realtime/client_secrets", { method: "POST" })).json();
    const url = new URL("v1/realtime", location.href);
    url.protocol = url.protocol.replace("http", "ws");
    const socket = new WebSocket(url, ["realtime", `openai-insecure-api-key.${secret.value}`]);
    await new Promise((resolve, reject) => {
      socket.onopen = resolve;
      socket.onerror = () => reject(new Refusal(UNREACHABLE));
    });
    const input = { format: { type: "audio/pcm", rate }, transcription: { keywords } };
    socket.send(JSON.stringify({ type: "session.update", session: { type: "transcription", audio: { input } } }));
    return socket;
  }
}

function refusal(body, status) {
  try {
    return new Refusal(JSON.parse(body).error.message, status);
  } catch {
    return new Refusal(`The server answered with status ${status}.`, status); // From a proxy.
  }
}
