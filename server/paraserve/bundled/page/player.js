// Plays a recording from any word.
// A browser only estimates where a time lies in an MP3, so one that fits in memory is decoded first.
const MAX_DECODED_BYTES = 64 << 20;
const MAX_DECODED_SECONDS = 3600;
const DECODED_RATE = 16000;

export class Player {
  constructor(element, onTime) {
    this.element = element;
    const follow = () => {
      onTime(element.paused ? null : element.currentTime);
      if (!element.paused) requestAnimationFrame(follow);
    };
    element.onplay = follow;
  }

  set(audio) {
    this.element.pause();
    this.element.hidden = true;
    this.audio = audio;
    this.loading = null;
  }

  // Null pauses, or goes on.
  async play(seconds) {
    const { element } = this;
    if (seconds === null && !element.paused) return element.pause();
    try {
      await (this.loading ??= this.load());
      if (seconds !== null) element.currentTime = seconds;
      await element.play();
      element.hidden = false;
    } catch (error) {
      if (error.name !== "AbortError") throw new Error("This browser cannot play that format. The text is not affected.");
    }
  }

  async load() {
    const { element, audio } = this;
    await this.open(audio);
    const isMp3 = audio.type === "audio/mpeg" || /\.mp3$/i.test(audio.name ?? "");
    if (!isMp3 || audio.size > MAX_DECODED_BYTES || element.duration > MAX_DECODED_SECONDS) return;
    const decoded = await new OfflineAudioContext(1, 1, DECODED_RATE).decodeAudioData(await audio.arrayBuffer());
    const samples = new Int16Array(decoded.length);
    for (let channel = 0; channel < decoded.numberOfChannels; channel++) {
      const scale = 30000 / decoded.numberOfChannels;
      decoded.getChannelData(channel).forEach((sample, at) => (samples[at] += Math.max(-1, Math.min(1, sample)) * scale));
    }
    if (audio === this.audio) await this.open(wav([samples], DECODED_RATE));
  }

  open(blob) {
    const { element } = this;
    URL.revokeObjectURL(element.src);
    element.src = URL.createObjectURL(blob);
    return new Promise((resolve, reject) => Object.assign(element, { onloadedmetadata: resolve, onerror: reject }));
  }
}

export function wav(packets, rate) {
  const size = packets.reduce((sum, packet) => sum + packet.byteLength, 0);
  const format = Uint32Array.of(16, 0x10001, rate, 2 * rate, 0x100002); // 16-bit mono PCM.
  const header = ["RIFF", Uint32Array.of(36 + size), "WAVEfmt ", format, "data", Uint32Array.of(size)];
  return new Blob([...header, ...packets], { type: "audio/wav" });
}
