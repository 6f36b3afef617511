import asyncio
import json
import random
import re
from dataclasses import replace

import numpy as np
import pytest
import sherpa_onnx

from paraserve.client import Config, RawFormat
from paraserve.engine.engine import Engine
from paraserve.errors import SetupError
from paraserve.limits.counters import SharedCounters
from paraserve.limits.limiter import Limiter
from paraserve.messages.jobs import Sentence
from paraserve.recognition.model_client import ModelClient, ServedModel
from paraserve.recognition.postprocessor import choose_punctuation
from paraserve.settings import Limits
from paraserve.text.punctuation import PUNCTUATION, add_punctuation
from paraserve.text.words import Speller, sentence
from support import (
    CLIPS,
    EXPORTS,
    RATE,
    TEXTS,
    clip,
    model_path,
    packets,
    paraserve,
    pcm,
    serve,
    with_pauses,
    words_of,
)

FOLDER = EXPORTS / "punctuation"
WORDS = json.loads((FOLDER / "tokens.json").read_text("utf-8"))[3:-101]
LATIN = str.maketrans("，。？、", ",.?,", " ")
READABLE = Config(word_times=True, punctuation=True, written_numbers=True)


def test_marks_equal_sherpa_onnx_and_sentences_share_batches(options):
    config = sherpa_onnx.OfflinePunctuationModelConfig(ct_transformer=str(FOLDER / "model.onnx"))
    sherpa = sherpa_onnx.OfflinePunctuation(sherpa_onnx.OfflinePunctuationConfig(config))
    rng, sizes = random.Random(0), []
    texts = [rng.choices([*WORDS, "unheard", "饕"], k=length) for length in range(2, 130, 3)]
    engine = Engine(
        ["demo", str(FOLDER)],
        replace(options, threads=1),
        lambda batch: sizes.append(len(batch.waits_seconds)),
    )

    async def punctuate_all():
        with Limiter(Limits(), engine.descriptions, SharedCounters()).open() as lease:
            link = ModelClient(ServedModel(engine, engine.descriptions[1]), lease)
            return await asyncio.gather(*(choose_punctuation(words, link) for words in texts))

    try:
        chosen = asyncio.run(punctuate_all())
    finally:
        engine.close()
    assert {2, 3, 4, 5} <= {each for classes in chosen for each in classes}
    assert np.mean(sizes) > 4
    whole = 0
    for words, classes in zip(texts, chosen, strict=True):
        ours = sentence(
            add_punctuation(
                Speller(["字", *words]).words(range(1, len(words) + 1), stop_at_end=False), classes
            )
        )
        theirs = sherpa.add_punctuation(" ".join(words))
        ours_bare, theirs_bare = (each.translate(LATIN).lower() for each in (ours, theirs))
        # sherpa-onnx can drop the words after its last closing mark, which we must not.
        dropped = re.findall(r"[a-z]+|\w", theirs) != words
        assert ours_bare.startswith(theirs_bare) if dropped else ours_bare == theirs_bare
        whole += not dropped
        assert re.findall(r"[a-z]+|\w", ours.lower()) == words
    assert whole > len(texts) / 2


@pytest.mark.parametrize(
    "device", ["cpu", "cuda-graphs", pytest.param("cuda", marks=pytest.mark.cuda)]
)
def test_neighbours_change_no_mark(load, device):
    model, rng = (
        load("punctuation", "int8" if device == "cpu" else "fp16", device).model,
        random.Random(0),
    )
    batch = [Sentence(rng.choices(WORDS, k=length)) for length in (1, 30, 2, 17)]
    for one, together in zip(batch, model.run(batch), strict=True):
        np.testing.assert_allclose(
            model.run([one])[0].scores,
            together.scores,
            atol=1e-4 if device == "cuda" else 0,
            rtol=0,
        )


def test_the_quantised_export_alone_is_rebuilt(load, tmp_path):
    for name in ("model_quant.onnx", "tokens.json"):
        (tmp_path / name).write_bytes((FOLDER / name).read_bytes())
    assert load(tmp_path).description.rebuilt


def test_marks_suit_the_script():
    def marked(text, marks):
        words = Speller(text.split()).words(range(len(text.split())), stop_at_end=False)
        return sentence(
            add_punctuation(words, [PUNCTUATION.index(mark.strip("_")) for mark in marks])
        )

    assert marked("yes i'm here are you", "，_。_？") == "Yes, I'm here. Are you?"
    assert marked("好 play music 吧", "，__，") == "好，play music 吧。"


@pytest.mark.parametrize("model", ["demo", "demo-streaming"])
def test_each_final_carries_its_own_closing_mark_and_every_word(client, model):
    names, config = ["weather", "hello", "mixed"], Config(model, RawFormat(), punctuation=True)
    updates = client.stream(packets(pcm(with_pauses(names)), 3200), config)
    texts = [each.segment.text for each in updates if each.is_final]
    assert [text[-1] for text in texts] == ["？", ".", "。"]
    assert texts[1] == "Hello, world. Speech recognition is fast."
    words = re.compile(r"[a-z]+|\w")
    assert [words.findall(text.lower()) for text in texts] == [
        words.findall(TEXTS[n]) for n in names
    ]


def test_word_times_survive_punctuation_and_numbers(client):
    file = CLIPS / "dollars.flac"
    plain = {w.text: w for w in words_of(client.recognize(file, Config(word_times=True)).segments)}
    transcript = client.recognize(file, READABLE)
    assert transcript.text == "Call the server today $15000 red green blue stop."
    words = words_of(transcript.segments)
    assert " ".join(word.text for word in words) == transcript.text
    assert (words[4].start_seconds, words[4].end_seconds) == (
        plain["fifteen"].start_seconds,
        plain["dollars"].end_seconds,
    )
    live = client.stream(
        [pcm(with_pauses(["train", "digits-en"] * 3))], replace(READABLE, raw=RawFormat())
    )
    words = words_of(each.segment for each in live if each.is_final)
    assert sum(word.text.startswith("012") for word in words) == 3
    times = [time for word in words for time in (word.start_seconds, word.end_seconds)]
    assert times == sorted(times)
    assert times[-1] <= 3 * (len(clip("train")) + len(clip("digits-en")) + 2 * RATE) / RATE


def test_without_a_model_punctuation_is_an_error_that_says_how_to_get_it(client, options):
    assert [each.punctuation for each in client.models()] == [True, True]
    with serve(["demo", model_path("sense-voice")], options) as server:
        assert [each.punctuation for each in server.client.models()] == [False, True]
        with pytest.raises(SetupError, match="--model punct-zh-en"):
            server.client.recognize(b"", Config(punctuation=True))
        with pytest.raises(SetupError, match="written numbers are on"):
            server.client.recognize(b"", Config("sense-voice", punctuation=True))
        assert server.client.recognize(
            CLIPS / "hello.flac", replace(READABLE, model="sense-voice")
        ).text
    with pytest.raises(SetupError, match="needs a speech model"), serve(["demo-punct"], options):
        pass


def test_the_caller_is_told_of_a_language_that_the_punctuation_model_lacks(client, options):
    config = Config(punctuation=True)
    assert not client.recognize(CLIPS / "hello.flac", config).warnings
    with serve(["german:de=demo", "demo-punct"], options) as server:
        (warning,) = server.client.recognize(CLIPS / "hello.flac", config).warnings
    assert warning.kind == "option"
    assert "demo-punct does not know de" in warning.message


def test_the_command_loads_punctuation_when_asked():
    done = paraserve(
        "transcribe", CLIPS / "digits-en.flac", "--model=demo", "--punctuation", "--written-numbers"
    )
    assert done[:2] == (0, ["My phone number is 0123456789."])
