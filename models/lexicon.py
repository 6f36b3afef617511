"""Everything that the toy models can say."""

from dataclasses import dataclass

# Pinyin is given because espeak-ng misreads characters.
_MANDARIN = """
零 ling2, 一 yi1, 二 er4, 三 san1, 四 si4, 五 wu3, 六 liu4, 七 qi1, 八 ba1, 九 jiu3, 十 shi2,
百 bai3, 千 qian1, 万 wan4, 点 dian3, 年 nian2, 月 yue4, 日 ri4, 元 yuan2,
北京 bei3 jing1, 冬奥会 dong1 ao4 hui4, 刚刚 gang1 gang1, 申办 shen1 ban4, 成功 cheng2 gong1,
除却 chu2 que4, 土豪 tu3 hao2, 式 shi4, 的 de5, 生意 sheng1 yi4, 属性 shu3 xing4, 之外 zhi1 wai4,
你好 ni3 hao3, 我们 wo3 men5, 今天 jin1 tian1, 明天 ming2 tian1, 天气 tian1 qi4, 很 hen3,
上海 shang4 hai3, 中国 zhong1 guo2, 欢迎 huan1 ying2, 语音 yu3 yin1, 服务 fu2 wu4, 请 qing3,
打开 da3 kai1, 关闭 guan1 bi4, 窗户 chuang1 hu4, 电话 dian4 hua4, 谢谢 xie4 xie5, 再见 zai4 jian4,
朋友 peng2 you5, 学校 xue2 xiao4, 火车 huo3 che1, 多少 duo1 shao3, 没有 mei2 you3, 可以 ke3 yi3,
早上 zao3 shang4, 喝茶 he1 cha2, 李明 li3 ming2, 黎明 li2 ming2, 吗 ma5, 不 bu4
"""

# A hyphen splits a word into pieces.
_ENGLISH = """
zero one two three four five six seven eight nine ten fif-teen fif-ty twen-ty hun-dred thou-sand
hel-lo world open close the win-dow api light night turn on off please thank you yes no
good mor-ning speech ser-ver re-cog-ni-tion is fast slow call my phone num-ber play mu-sic stop
start wea-ther to-day left right red green blue dol-lars
"""


@dataclass(frozen=True)
class Word:
    text: str
    spoken: str
    tokens: tuple[str, ...]


def _mandarin(entry: str) -> Word:
    text, spoken = entry.split(maxsplit=1)
    return Word(text, spoken.strip(), tuple(text))


def _english(entry: str) -> Word:
    text = entry.replace("-", "")
    return Word(text, text, tuple(entry.replace("-", "@@ ").split()))


WORDS = {
    "zh": [_mandarin(entry) for entry in _MANDARIN.split(",")],
    "en": [_english(entry) for entry in _ENGLISH.split()],
}
BY_TEXT = {word.text: word for words in WORDS.values() for word in words}
TOKENS = [
    "<blank>",
    "<s>",
    "</s>",
    *dict.fromkeys(token for word in BY_TEXT.values() for token in word.tokens),
    "<unk>",
]
END_ID = TOKENS.index("</s>")
