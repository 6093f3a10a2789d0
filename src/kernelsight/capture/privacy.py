"""Keeps the people and machines behind a run out of its capture."""

import re
from collections.abc import Sequence
from functools import cache
from itertools import pairwise
from pathlib import Path, PurePath

# Inductor names its cache folder after the user.
_CACHE_OWNER = re.compile(r"(?<=[/\\]torchinductor_)[^/\\\s\"']++(?<!\.py)")


@cache
def _home_pattern() -> re.Pattern[str]:
    homes = [r"/(?:home|Users)/[^/\s\"']+", r"[A-Za-z]:\\+Users\\+[^\\\s\"']+", r"(?<![\w/])/root(?=/)"]
    if len((own := Path.home()).parts) > 2:
        homes.insert(0, re.escape(str(own)) + r"(?![\w.-])")
    return re.compile("|".join(homes))


def masked(text: str) -> str:
    """The text with `~` for home folders and for the user in Inductor's cache, and `?` for undecodable bytes."""
    if not text.isascii():
        text = text.encode(errors="replace").decode()
    return _CACHE_OWNER.sub("~", _home_pattern().sub("~", text)) if "/" in text or "\\" in text else text


def command_title(command: Sequence[str]) -> str:
    """`python train.py` for a command line. Other arguments may hold tokens, hosts or variables, and are left out."""
    words = [PurePath(command[0]).name]
    for before, word in pairwise(command):
        if before == "-m" and re.fullmatch(r"[\w.]+", word):
            words += ["-m", word]
        elif re.fullmatch(r"[^=\s]+\.(py|sh|jl)", word):
            return " ".join([*words, PurePath(word).name])
    return " ".join(words)
