"""Speaks the bundled clips, which `make demo`, the tests and model verification use."""

import argparse
import random
from pathlib import Path

import numpy as np
import soundfile

from lexicon import BY_TEXT
from paraserve.arrays import SAMPLE_RATE
from synthesis import espeak, speak_piper

# A comma is a pause.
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    pause = np.zeros(SAMPLE_RATE // 4, np.float32)
    lines = []
    for name, script in SCRIPTS.items():
        rng, parts, written = random.Random(name), [pause], []
        for phrase in script.split(","):
            words = [BY_TEXT[text] for text in phrase.split()]
            english = words[0].text.isascii()
            parts += [(speak_piper if english else espeak)(words, rng).samples, pause]
            written.append(f" {phrase} " if english else phrase.replace(" ", ""))
        soundfile.write(folder / f"{name}.flac", np.concatenate(parts), SAMPLE_RATE)
        lines.append(f"{name}.flac\t{' '.join(''.join(written).split())}\n")
    (folder / "transcripts.tsv").write_text("".join(lines), encoding="utf-8")


if __name__ == "__main__":
    main()
