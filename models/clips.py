"""Speaks the bundled clips, which `make demo`, the tests and model verification use."""

import argparse
import random
from pathlib import Path

import numpy as np
import soundfile

from lexicon import BY_TEXT, Word
from paraserve.messages.arrays import SAMPLE_RATE
from synthesis import espeak, speak_piper

# A comma is a pause. Piper varies from run to run: keep takes that both toys get right.
PIPER_CLIPS = {"hello", "digits-en", "mixed"}
SCRIPTS = {
    "beijing": "北京 冬奥会 刚刚 申办 成功",
    "tuhao": "除却 土豪 式 的 生意 属性 之外",
    "hello": "hello world, speech recognition is fast",
    "digits-zh": "零 一 二 三 四, 五 六 七 八 九 十",
    "digits-en": "my phone number is, zero one two three four, five six seven eight nine",
    "weather": "你好, 今天 上海 的 天气, 欢迎 中国 语音 服务, 明天 早上 可以 喝茶 吗",
    "window": "please open the window, turn off the light, thank you",
    "mixed": "欢迎 朋友, good morning, 请 打开 窗户, play music, 谢谢 再见",
    "train": "我们 学校 没有 火车, 电话 多少, 三 百 五 十 元, 二 零 二 七 年 一 月 八 日",
    "dollars": "call the server today, fifteen thousand dollars, red green blue, stop",
}
ENGLISH = """
The morning train was late again, so we walked along the river and talked about the weather
She opened the small wooden box and found three letters that nobody had ever read
Please remember to close the garden gate before the dog gets out into the street
After dinner the children sat by the fire while their father told them a long story
It takes about twenty minutes to reach the village if you follow the old road
He could not decide whether to buy the green coat or to save his money for the winter
They built a new bridge last year, but most people still prefer to cross by boat
Every question has an answer, although it may take a very long time to find it
When the music stopped, everyone in the room turned around and looked at the api
We have enough bread and cheese for the journey, and there is fresh water in the hills
"""
SINGLE_WORDS = """
一 二 三 四 五 六 七 八 九 零 百 千 万 年 月 请 很
one two three four five six seven eight hello window recognition music green stop
"""


def read_english(folder: Path) -> None:
    """Ordinary sentences, to verify models that know no Mandarin."""
    folder.mkdir(exist_ok=True)
    for index, sentence in enumerate(ENGLISH.strip().splitlines()):
        words = [Word(text, text, ()) for text in sentence.split()]
        samples = np.pad(speak_piper(words, random.Random(index)).samples, SAMPLE_RATE // 4)
        soundfile.write(folder / f"{index}.flac", samples, SAMPLE_RATE)


def splice_words(folder: Path) -> None:
    """Single words, for tests that need to know where each one starts and ends."""
    rng = random.Random(0)
    words = [BY_TEXT[text] for text in SINGLE_WORDS.split()]
    takes = [espeak([word], rng).samples for word in words]
    soundfile.write(folder / "words.flac", np.concatenate(takes), SAMPLE_RATE)
    lines = (f"{word.text}\t{len(take)}\n" for word, take in zip(words, takes, strict=True))
    (folder / "words.tsv").write_text("".join(lines), encoding="utf-8")


def say_a_name(folder: Path) -> None:
    """李明, which differs from 黎明 only in a tone."""
    words = [BY_TEXT[text] for text in ("你好", "李明")]
    samples = np.pad(espeak(words, random.Random(0)).samples, SAMPLE_RATE // 4)
    soundfile.write(folder / "name.flac", samples, SAMPLE_RATE)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundled", type=Path)
    parser.add_argument("test_folder", type=Path)
    arguments = parser.parse_args()
    splice_words(arguments.test_folder)
    say_a_name(arguments.test_folder)
    read_english(arguments.bundled / "english")
    folder = arguments.bundled / "clips"
    folder.mkdir(parents=True, exist_ok=True)
    pause = np.zeros(SAMPLE_RATE // 4, np.float32)
    lines = []
    for name, script in SCRIPTS.items():
        rng, parts, written = random.Random(name), [pause], []
        for phrase in script.split(","):
            words = [BY_TEXT[text] for text in phrase.split()]
            english = words[0].text.isascii()
            parts += [
                (speak_piper if english and name in PIPER_CLIPS else espeak)(words, rng).samples,
                pause,
            ]
            written.append(f" {phrase} " if english else phrase.replace(" ", ""))
        soundfile.write(folder / f"{name}.flac", np.concatenate(parts), SAMPLE_RATE)
        lines.append(f"{name}.flac\t{' '.join(''.join(written).split())}\n")
    (folder / "transcripts.tsv").write_text("".join(lines), encoding="utf-8")


if __name__ == "__main__":
    main()
