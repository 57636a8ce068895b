"""Normalize answers before they are compared: by the official SQuAD rules, or by a named language's.

Those are KorQuAD's for Korean, and MLQA's for every other language.
"""

from __future__ import annotations

import re
import string
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cache
from itertools import islice

from bridge.errors import SettingsError, argument

NO_ANSWER_WORD = "unanswerable"
"""What the `squad` template of `pack` teaches a language model to reply where there is no answer."""

_ISO_639_1 = (
    "aa ab ae af ak am an ar as av ay az ba be bg bi bm bn bo br bs ca ce ch co cr cs cu cv cy da de dv dz ee el en eo "
    "es et eu fa ff fi fj fo fr fy ga gd gl gn gu gv ha he hi ho hr ht hu hy hz ia id ie ig ii ik io is it iu ja jv ka "
    "kg ki kj kk kl km kn ko kr ks ku kv kw ky la lb lg li ln lo lt lu lv mg mh mi mk ml mn mr ms mt my na nb nd ne ng "
    "nl nn no nr nv ny oc oj om or os pa pi pl ps pt qu rm rn ro ru rw sa sc sd se sg si sk sl sm sn so sq sr ss st su "
    "sv sw ta te tg th ti tk tl tn to tr ts tt tw ty ug uk ur uz ve vi vo wa wo xh yi yo za zh zu"
)
_MISTAKEN_CODES = {"cn": "zh", "jp": "ja", "chinese": "zh", "japanese": "ja", "thai": "th", "english": "en"}

_ARTICLES = {
    # The same as \b(a|an|the)\b, and three times quicker since it opens with a letter to scan for.
    "en": r"(?:a(?<!\wa)n?|t(?<!\wt)he)\b",
    "es": r"\b(?:un|una|unos|unas|el|la|los|las)\b",
    "de": r"\b(?:ein|eine|einen|einem|eines|einer|der|die|das|den|dem|des)\b",
    "vi": r"\b(?:của|là|cái|chiếc|những)\b",
    # MLQA removes these two letters inside words too. Published scores depend on that.
    "ar": "ال",
}

# KorQuAD parts words at these marks, and keeps any other punctuation outside ASCII.
_KOREAN_BRACKETS = re.compile("['\"()<>《》〈〉‘’]")

_KANA = "\u3040-\u30ff\u31f0-\u31ff\uff66-\uff9f"
_HAN = "\u3005-\u3007\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U000323af"

# Scripts that put no spaces between words, so that each character is scored as a word.
_UNSPACED = {
    "zh": "\u4e00-\u9fa5",  # exactly MLQA's range
    "ja": _KANA + _HAN,
    "th": "\u0e00-\u0e7f",
    "lo": "\u0e80-\u0eff",
    "my": "\u1000-\u109f",
    "km": "\u1780-\u17ff",
}
UNSPACED_CHARACTERS = "".join(_UNSPACED.values())
"""The inside of a regular expression's character class."""
# Korean has spaces, but joins particles to the words that answers name.
_NO_WORD_EDGES = re.compile(f"[{UNSPACED_CHARACTERS}\uac00-\ud7a3]")

# By the first word of a letter's Unicode name: what to call the script, and the code of its most common language.
_SCRIPTS = {
    "CJK": ("Chinese", "zh"),
    "HIRAGANA": ("Japanese", "ja"),
    "KATAKANA": ("Japanese", "ja"),
    "HANGUL": ("Korean", "ko"),
    "THAI": ("Thai", "th"),
    "LAO": ("Lao", "lo"),
    "MYANMAR": ("Myanmar", "my"),
    "KHMER": ("Khmer", "km"),
    "ARABIC": ("Arabic", "ar"),
    "HEBREW": ("Hebrew", "he"),
    "CYRILLIC": ("Cyrillic", "ru"),
    "GREEK": ("Greek", "el"),
    "DEVANAGARI": ("Devanagari", "hi"),
    "BENGALI": ("Bengali", "bn"),
    "TAMIL": ("Tamil", "ta"),
    "TELUGU": ("Telugu", "te"),
    "ARMENIAN": ("Armenian", "hy"),
    "GEORGIAN": ("Georgian", "ka"),
    "ETHIOPIC": ("Ethiopic", "am"),
}
_HINT_TEXTS, _HINT_CHARACTERS = 2000, 100


def check_language(language: str | None) -> str | None:
    """Give the two-letter code in a name such as `zh` or `pt-BR`."""
    if language is None:
        return None
    code = re.split("[-_]", str(language).strip().lower())[0]
    if code not in _ISO_639_1.split():
        advice = f"did you mean {_MISTAKEN_CODES[code]!r}?" if code in _MISTAKEN_CODES else "such as zh, ar or de"
        raise SettingsError(f"the language {language!r} is not an ISO 639-1 code; {advice}")
    return code


def normalize(texts: Sequence[str], language: str | None = None) -> list[str]:
    """Give each text's words, in lower case, without punctuation or articles, joined by single spaces."""
    code = check_language(language)
    if not texts:
        return []
    # Each step runs once over all the texts, one a line.
    lines = "\n".join([text.replace("\n", " ") for text in texts]).lower()
    if code == "ko":
        lines = _KOREAN_BRACKETS.sub(" ", lines)
    lines = (
        lines.encode("utf-8", "surrogatepass")
        .translate(None, string.punctuation.encode())
        .decode("utf-8", "surrogatepass")
    )
    if code not in (None, "ko") and (marks := "".join(filter(is_punctuation, set(lines)))):
        lines = re.sub(f"[{marks}]", "", lines)
    if articles := _ARTICLES.get(code or "en"):
        lines = re.sub(articles, " ", lines)
    if code in _UNSPACED:
        lines = " ".join(re.split(f"([{_UNSPACED[code]}])", lines))
    return list(map(" ".join, map(str.split, lines.split("\n"))))


def is_punctuation(character: str) -> bool:
    return unicodedata.category(character)[0] == "P"


@cache
def is_word_character(character: str) -> bool:
    """Whether it is a letter, digit or mark of a script whose answers are whole words."""
    return unicodedata.category(character)[0] in "LNM" and not _NO_WORD_EDGES.match(character)


def language_hint(texts: Iterable[str]) -> str | None:
    """Advise naming a language if most letters in the first texts are of one script that is not Latin."""
    sample = "".join(text[:_HINT_CHARACTERS] for text in islice(texts, _HINT_TEXTS))
    if sample.isascii():
        return None
    letters: Counter[tuple[str, str] | None] = Counter()
    for character, count in Counter(sample).items():
        if character.isalpha():
            letters[_SCRIPTS.get(unicodedata.name(character, "").partition(" ")[0])] += count
    chinese, japanese = _SCRIPTS["CJK"], _SCRIPTS["HIRAGANA"]
    if letters[japanese] * 10 > letters[chinese]:
        letters[japanese] += letters.pop(chinese, 0)
    script, count = max(letters.items(), key=lambda item: item[1], default=(None, 0))
    if script is None or count * 2 <= letters.total():
        return None
    name, code = script
    return (
        f"the text is mostly in {name} script, which the official English scoring treats unfairly; "
        f"name its language, as in {argument('language', code)}"
    )
