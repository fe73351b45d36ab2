"""Matches words to a list whose letter case or Unicode form may differ."""

import unicodedata
from collections.abc import Iterable
from pathlib import Path

from senone.shards.errors import require
from senone.shards.tables import lines

START, END, UNKNOWN = "<s>", "</s>", "<unk>"


def folded(word: str) -> str:
    return unicodedata.normalize("NFC", word).casefold()


def is_mark(word: str) -> bool:
    """Whether this is a language model's own sign, which nobody says."""
    return folded(word) in (START, END, UNKNOWN, "<eps>")


class Spellings:
    def __init__(self, words: Iterable[str]) -> None:
        self.exact = dict.fromkeys(words)
        self.loose = {folded(word): word for word in reversed(self.exact)}

    def find(self, word: str) -> str | None:
        """The list's own spelling. An exact match goes before one in another case."""
        return word if word in self.exact else self.loose.get(folded(word))


def read_transcripts(path: Path) -> dict[str, list[str]]:
    """Kaldi's `text`: a key and its words, of which there may be none."""
    transcripts: dict[str, list[str]] = {}
    for where, line in lines(path):
        key, *words = line.split()
        require(key not in transcripts, f"{where}: '{key}' is listed twice; remove one.")
        transcripts[key] = [unicodedata.normalize("NFC", word) for word in words]
    return transcripts


def format_transcripts(transcripts: dict[str, list[str]]) -> str:
    return "".join(" ".join([key, *words]) + "\n" for key, words in transcripts.items())


def read_words(path: Path) -> list[str]:
    """Each once, in order. Any white space separates them."""
    text = unicodedata.normalize("NFC", " ".join(line for _, line in lines(path)))
    require(text, f"{path} has no words.")
    return list(dict.fromkeys(text.split()))
