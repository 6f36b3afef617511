// The text on show. It only ever goes into text nodes.
const STEPS = { ArrowLeft: -1, ArrowRight: 1 };

export class Transcript {
  segments = [];
  words = [];
  end = 0;

  constructor(box, finals, interim, play) {
    Object.assign(this, { box, finals, interim, play });
    box.onkeydown = (event) => this.onKey(event);
  }

  get text() {
    return this.segments.map((segment) => `${segment.text}\n`).join("");
  }

  clear() {
    Object.assign(this, { segments: [], words: [], chosen: null, end: 0 });
    this.finals.replaceChildren();
    this.showInterim("");
  }

  // `origin` is where these segments' audio starts in the whole recording.
  add(segments, origin = 0) {
    const shifted = (timed) => ({ ...timed, start_seconds: timed.start_seconds + origin, end_seconds: timed.end_seconds + origin });
    for (const given of segments) {
      const segment = { ...shifted(given), words: given.words.map(shifted) };
      this.segments.push(segment);
      this.following(() => this.finals.append(this.paragraph(segment)));
    }
  }

  showInterim(text) {
    this.following(() => (this.interim.textContent = text));
  }

  // New text stays in view, unless the reader has scrolled away from it.
  following(change) {
    const { box } = this;
    const follows = box.scrollTop >= this.end - 40 || box.scrollHeight - box.scrollTop - box.clientHeight < 40;
    change();
    if (!follows) return;
    box.scrollTop = box.scrollHeight;
    this.end = box.scrollTop;
  }

  paragraph({ text, words, start_seconds }) {
    const element = document.createElement("p");
    element.dataset.time = clock(start_seconds);
    let done = 0;
    for (const { text: spelling, start_seconds: start } of words) {
      const at = text.indexOf(spelling, done);
      const span = Object.assign(document.createElement("span"), { className: "word", textContent: spelling });
      const word = { span, start, index: this.words.length };
      span.onclick = () => getSelection().isCollapsed && this.play(this.choose(word).start);
      this.words.push(word);
      element.append(text.slice(done, at), span);
      done = at + spelling.length;
    }
    element.append(text.slice(done));
    return element;
  }

  choose(word) {
    this.chosen = word;
    this.mark(word, "chosen");
    return word;
  }

  // Null ends the highlight.
  highlight(seconds) {
    this.mark(seconds === null ? null : this.words.findLast((word) => word.start <= seconds + 0.01), "playing");
  }

  mark(word, name) {
    if (word?.span.classList.contains(name)) return;
    this.finals.querySelector(`.${name}`)?.classList.remove(name);
    word?.span.classList.add(name);
    word?.span.scrollIntoView({ block: "nearest" });
  }

  onKey(event) {
    if (!this.words.length || event.ctrlKey || event.metaKey || event.altKey || event.shiftKey) return;
    if (event.key in STEPS) this.choose(this.words[(this.chosen?.index ?? -1) + STEPS[event.key]] ?? this.chosen ?? this.words[0]);
    else if (event.key === "Enter") this.play((this.chosen ?? this.choose(this.words[0])).start);
    else if (event.key === " ") this.play(null);
    else return;
    event.preventDefault();
  }
}

function clock(seconds) {
  const whole = Math.floor(seconds);
  const parts = [Math.floor(whole / 60) % 60, whole % 60].map((part) => String(part).padStart(2, "0"));
  return whole < 3600 ? parts.join(":").replace(/^0/, "") : [Math.floor(whole / 3600), ...parts].join(":");
}
