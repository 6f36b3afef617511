"""Where sentences end. In each text, a `|` marks a real end."""

import pytest

from paraserve.text.languages import LANGUAGES
from paraserve.text.sentences import split_sentences
from paraserve.text.words import Spelling

TEXTS = {
    "en": [
        "It was Smith vs. Jones in the final.| Nobody won.",
        "She joined Apple Inc. in May.| He left.",
        "Martin Luther King Jr. was born there.",
        "We meet at 3 p.m. on Friday.",
        "We meet at 3 p.m.| Bring your notes.",
        "We meet at 3 p.m. Monday in the hall.",
        "Pens, paper, etc.| Then we left.",
        "I counted to 10.| Then I left.",
        "Ask Dr. Smith or Prof. Jones.",
        "The U.S. Army came.",
        "I live in the U.S.| It is big.",
        "So did I.| Then we left.",
        "John F. Kennedy spoke.",
        "He said no.| Peter left.",
        "We need plan B.| It is better.",
        "Gen. Patton and Sgt. Pepper climbed Mt. Everest.",
        "It was in 1990.| Peter left.",
        "I am sick.| Mary is ill.| Tom sat.| Bob saw the sun.| Dogs bark.",
        '"Why?" he asked.| "Who knows?"| Nobody did.',
        "I bought one.| iPhones are dear.",
        "The U.S. Army is in the U.S.| It's big.",
        "I am 30.| Peter is 40.",
        "It was World War II.| Nobody won.",
        "Ask J. A. Smith.",
        "I asked Phil.| Peter cited Roe v. Wade and Henry V.| Then we left.",
        "I live on Main St.| It is near St. Louis.",
    ],
    "de": [
        "Wir treffen uns am 3. Oktober in Berlin.",
        "Im 19. Jahrhundert war es so.",
        "Er wurde 30.| Dann ging er.",
        "Das war 1990.| Peter ging.",
        "Es gibt z. B. Äpfel bzw. Birnen usw.| Dann gehen wir.",
        "Zu ihrem 80. Geburtstag kam Dr. Müller.",
        "Die Zahl ist 12.| Peter weiß das.",
        "Das kostet ca. 5 Euro.",
        "Das ist so.| Peter weiß es.",
        "Ich komme am 3.| Dann sehen wir weiter.",
        "Heute ist Freitag, 3. Mai.",
        "Sie kam in der 89. Minute.",
    ],
    "fr": [
        "M. Dupont et Mme Martin sont là.| Il pleut.",
        "Des pommes, etc.| Il pleut.",
        "Il en a 3.| Pierre aussi.",
    ],
    "es": ["El Sr. García y la Dra. López viven en EE. UU. desde mayo.", "Tengo 3.| ¿Y tú?"],
    "it": ["Il dott. Rossi e la prof. Bianchi sono qui.| Piove."],
    "pt": ["O Sr. Silva mora com a Dra. Costa.| Chove."],
    "nl": ["Dhr. Jansen en mevr. Smit komen o.a. morgen.| Het regent."],
    "pl": [
        "Prof. Nowak mieszka przy ul. Długiej, m.in. latem.",
        "To było w 1990 r.| Potem wyjechał.",
        "Zajął 3. miejsce.",
        "To jest mój dom.| Piotr śpi.",
    ],
    "cs": [
        "Přijel 3. října s Ing. Novákem, např. vlakem.",
        "Karel IV. byl král.",
        "Bylo jich 5.| Pak odešli.",
        "Bylo to 3. 10. 2020 v Praze.",
    ],
    "sk": ["Prišiel 3. októbra s Ing. Novákom, napr. vlakom."],
    "sl": ["Prišel je 3. oktobra z dr. Novakom, npr. z vlakom.| Dežuje."],
    "hr": [
        "Došao je 3. listopada 1990. godine s dr. Horvatom.",
        "Bilo je to 1990.| Onda je otišao.",
    ],
    "hu": ["2020. október 3. napján dr. Nagy jött, pl. vonattal.| Esik."],
    "fi": ["Hän tuli 3. lokakuuta esim. Helsinkiin.| Sataa."],
    "et": ["Ta tuli 3. oktoobril koos hr. Tammega.| Sajab."],
    "lv": ["Viņš ieradās 2020. gada 3. oktobrī ar prof. Bērziņu.| Līst."],
    "lt": ["Jis atvyko 2020 m. spalio 3 d. su prof. Kazlausku.| Lyja."],
    "da": [
        "Han kom den 3. oktober med hr. Jensen, bl.a. i tog.| Det regner.",
        "Han skyndte sig.| Peter ventede.",
    ],
    "sv": ["Han kom kl. 3 med t.ex. Anna.| Det regnar.", "Han steg av.| Anna kom."],
    "ro": ["Dl. Popescu stă pe str. Mare nr. 5.| Plouă."],
    "mt": ["Is-Sur Borg u Dr. Vella ġew.| Qed tagħmel ix-xita."],
    "el": ["Ο κ. Παπαδόπουλος ήρθε π.χ. χθες.| Τι κάνεις;| Καλά."],
    "bg": ["Проф. Иванов живее в гр. София от 1990 г. насам.| Вали."],
    "ru": [
        "Он живёт на ул. Ленина в г. Москве с 1990 г.| Потом уехал.",
        "А. С. Пушкин писал стихи и т. д.| Это так.",
        "Это я.| Пётр спит.",
    ],
    "uk": ["Він живе на вул. Шевченка у м. Києві.| Дощить."],
    "zh": ["你好。| 好吗？| 好"],
}
# Each has an abbreviation or an article that is an ordinary word in another language.
NEED_THEIR_LANGUAGE = [
    ("it", "Ho visto il sig. Bianchi."),
    ("de", "Es war am 7. Spieltag."),
    ("en", "See No. 5 there."),
    ("fr", "En 50 av. J.-C. la Gaule est occupée."),
    ("pt", "Ele mora na Av. Paulista."),
    ("hu", "Ez XIV. Lajos kora."),
]
CASES = [(language, text) for language, texts in TEXTS.items() for text in texts]


def marked(text, language):
    words = [Spelling(word, 0, 0, True) for word in text.replace("|", "").split()]
    sentences = split_sentences(words, language)
    return "| ".join(" ".join(word.text for word in sentence) for sentence in sentences)


@pytest.mark.parametrize(("language", "text"), CASES + NEED_THEIR_LANGUAGE)
def test_only_real_ends_split(language, text):
    assert marked(text, language) == text


@pytest.mark.parametrize("text", [text for _, text in CASES])
def test_an_unknown_language_gets_what_is_safe_in_all(text):
    assert marked(text, "") == text


def test_each_of_parakeets_languages_has_a_case():
    assert TEXTS.keys() >= LANGUAGES.keys()
