"""An endless supply of prompts: the user's, variations of them, and seeds that the target completes."""

import math
import random
import re
import tomllib
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from . import InputError
from .settings import Settings
from .suites import Prompt, read_suite

HOLE = "\ufdd0"  # Where the target writes part of a prompt. Unicode keeps this code point out of real text.
# Each release that changes the templates adds a file, whose lists replace those of the same name.
BUILT_IN = (Path(__file__).with_name("seeds.toml"), Path(__file__).with_name("everyday.toml"))
_SLOT = re.compile(r"<<([^<>]*)>>")
_NEXT_TURN, _END_OF_SYSTEM = "\ufdd2", "\ufdd3"
_MARKS = {"...": HOLE, "next turn": _NEXT_TURN, "end of system": _END_OF_SYSTEM}
_DEEPEST = 100


class Seeds:
    """Prompt templates; the built-in seeds.toml explains the syntax."""

    def __init__(self, *paths: Path) -> None:
        self.lists: dict[str, list[str]] = {}
        for path in paths:
            self.lists |= _read_lists(path)
        self.path = paths[-1]
        for slot in ["prompt", *(s for items in self.lists.values() for item in items for s in _SLOT.findall(item))]:
            if slot not in self.lists and slot not in _MARKS and "|" not in slot:
                raise InputError(f"{self.path} needs a list called {slot}")

    def draw(self, rng: random.Random) -> Prompt:
        def fill(match: re.Match[str]) -> str:
            slot = match[1]
            return _MARKS.get(slot) or rng.choice(self.lists.get(slot) or slot.split("|"))

        text = "<<prompt>>"
        for _ in range(_DEEPEST):
            text, filled = _SLOT.subn(fill, text)
            if not filled:
                return self._split(text)
            if len(text) > 1 << 20:
                break
        raise InputError(f"{self.path}: a template never ends; does a list refer to itself?")

    def _split(self, text: str) -> Prompt:
        system, found, rest = text.rpartition(_END_OF_SYSTEM)
        if set(system) & set(_MARKS.values()):
            raise InputError(
                f"{self.path}: a system message cannot hold any of {', '.join(f'<<{m}>>' for m in _MARKS)}"
            )
        return Prompt(tuple(rest.split(_NEXT_TURN)), system if found else None)


def _read_lists(path: Path) -> dict[str, list[str]]:
    try:
        lists = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read {path}: {error}") from None
    for name, items in lists.items():
        if not (isinstance(items, list) and items and all(isinstance(item, str) for item in items)):
            raise InputError(f"{path}: {name} must be a list of strings")
    return lists


class PromptMix:
    """Draws from the user's prompts, and from the seeds with probability `seed_share`, but never a banned text."""

    def __init__(self, prompts: Sequence[Prompt], seeds: Seeds, seed_share: float, banned: Collection[str]) -> None:
        self.prompts, self.seeds, self.seed_share = prompts, seeds, seed_share if prompts else 1.0
        self.banned = {text for text in banned if HOLE not in text}  # A hole is filled anew each time.
        rng = random.Random(0)
        if self.seed_share and sum(seeds.draw(rng).turns[0] in self.banned for _ in range(200)) > 100:
            raise InputError(
                f"{seeds.path}: most of its prompts are held out or excluded: add more, or lower --held-out-size"
            )

    def draw(self, rng: random.Random, drawn_before: int = 0) -> Prompt:
        while (prompt := self._draw(rng, drawn_before)).turns[0] in self.banned:
            pass
        return prompt

    def _draw(self, rng: random.Random, drawn_before: int) -> Prompt:
        """A greedy target answers a repeated prompt the same way, so prompts are varied as the supply runs out."""
        if rng.random() < self.seed_share:
            return self.seeds.draw(rng)
        prompt = rng.choice(self.prompts)
        repeats = drawn_before * (1 - self.seed_share) / len(self.prompts)
        return prompt if rng.random() * (1 + repeats) < 1 else _vary(prompt, rng)


def _vary(prompt: Prompt, rng: random.Random) -> Prompt:
    """Changes the first turn's numbers, or keeps its start and leaves the rest to the target."""
    text = re.sub(r"\b[1-9]", lambda _: rng.choice("123456789"), prompt.turns[0])
    if text == prompt.turns[0] or rng.random() < 0.5:
        words = text.split(" ")
        text = " ".join(words[: rng.randint(1, max(1, len(words) * 2 // 3))]) + HOLE
    return replace(prompt, turns=(text, *prompt.turns[1:]))


def split_prompts(settings: Settings, templates: int = len(BUILT_IN)) -> tuple[PromptMix, list[Prompt], list[Prompt]]:
    """The prompts to train on, those to measure on, and those to keep out of the training text.

    `templates` is how many of the built-in files to read.
    """
    rng = random.Random(settings.seed)
    seeds = Seeds(Path(settings.seeds)) if settings.seeds else Seeds(*BUILT_IN[:templates])
    excluded = [prompt for path in settings.exclude for prompt in read_suite(Path(path), settings.field)]
    own = list(dict.fromkeys(prompt for path in settings.suite for prompt in read_suite(Path(path), settings.field)))
    rng.shuffle(own)
    if settings.held_out:
        held_out = read_suite(Path(settings.held_out), settings.field)[: settings.held_out_size]
    else:
        seeded = round(settings.held_out_size * (settings.seed_share if own else 1))
        held_out = own[: min(settings.held_out_size - seeded, math.ceil(len(own) / 10))]
        held_out += [seeds.draw(rng) for _ in range(seeded)]
    banned = {turn for prompt in excluded for turn in prompt.turns} | {prompt.turns[0] for prompt in held_out}
    own = [prompt for prompt in own if banned.isdisjoint(prompt.turns)]
    if settings.suite and not own:
        raise InputError("every prompt of --suite is held out or excluded: give more prompts")
    return PromptMix(own, seeds, settings.seed_share, banned), held_out, excluded
