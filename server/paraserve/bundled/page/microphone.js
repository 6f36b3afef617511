// Runs on the audio thread, and hands over 16-bit packets of 100 ms.
registerProcessor("microphone", class extends AudioWorkletProcessor {
  packet = new Int16Array(Math.round(sampleRate / 10));
  filled = 0;

  constructor() {
    super();
    this.port.onmessage = () => {
      this.port.postMessage(this.packet.slice(0, this.filled));
      this.port.postMessage(null);
      this.stopped = true;
    };
  }

  process([[samples = []]]) {
    if (this.stopped) return false;
    for (const sample of samples) {
      this.packet[this.filled++] = Math.max(-1, Math.min(1, sample)) * 32767;
      if (this.filled === this.packet.length) {
        this.port.postMessage(this.packet);
        this.filled = 0;
      }
    }
    return true;
  }
});
