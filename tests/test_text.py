import pytest

from paraserve.text.words import Speller, sentence


@pytest.mark.parametrize(
    ("tokens", "text"),
    [
        ("he@@ llo world", "hello world"),
        ("我 ok 了 吗", "我 ok 了吗"),
        ("u s a", "u s a"),
        ("un@@ fin@@", "unfin"),
        ("ab@@ 我 cd", "ab 我 cd"),
        ("<s> 你 <unk> <blank> 好 </s> 啊", "你好"),
        ("▁he llo ▁ world ▁it 's 你 好", "hello world it's你好"),
        ("<|zh|> 5 点 。 ▁ok , ▁go", "5点。 ok, go"),
        ("▁안 녕 ▁하 세요", "안녕 하세요"),
    ],
)
def test_tokens_become_text(tokens, text):
    vocabulary = tokens.split()
    words = Speller(vocabulary).words(range(len(vocabulary)), stop_at_end=True)
    assert sentence(words) == text


def test_a_closing_mark_is_no_part_of_a_words_sound():
    vocabulary = ["▁it", "'", "s", ",", "▁", "3", ".", "5", "."]
    words = Speller(vocabulary).words(range(len(vocabulary)), stop_at_end=True)
    assert [(w.text, w.first_token, w.last_token) for w in words] == [
        ("it's,", 0, 2),
        ("3.5.", 5, 7),
    ]
