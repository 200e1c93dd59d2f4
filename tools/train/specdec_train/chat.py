"""Turns prompts into scripts: token ids with marks where the target takes over."""

import re
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from jinja2 import TemplateError

from . import InputError
from .seeds import HOLE
from .suites import Prompt

ASK, ANSWER, DONE = -1, -2, -3
_REPLY = "\ufdd1"
_MARKS = {HOLE: ASK, _REPLY: ANSWER}


class Chat:
    """The text that a chat template puts around turns. A target with no template gets bare prompts."""

    def __init__(self, tokenizer: Any, thinking: bool = False) -> None:
        self.tokenizer, self.thinking = tokenizer, thinking
        if tokenizer.eos_token is None:
            raise InputError("the target's tokenizer_config.json needs an eos_token")
        self.to_assistant, self.to_user = "", tokenizer.eos_token
        self._openings: dict[str | None, str] = {}
        self._endings: dict[int, list[int]] = {}
        if tokenizer.chat_template:
            self.to_assistant = self._render([("user", HOLE)]).split(HOLE)[-1]
            three_turns = self._render([("user", "?"), ("assistant", _REPLY), ("user", HOLE)])
            self.to_user = three_turns.split(_REPLY)[-1].split(HOLE)[0]

    def _render(self, turns: list[tuple[str, str]]) -> str:
        messages = [{"role": role, "content": content} for role, content in turns]
        try:
            return self.tokenizer.apply_chat_template(
                messages, tokenize=False, add_generation_prompt=True, enable_thinking=self.thinking
            )
        except TemplateError as error:
            raise InputError(f"the target's chat template failed: {error}") from None

    @cached_property
    def _has_system_role(self) -> bool:
        """Some templates refuse a system message, and some leave it out."""
        try:
            return bool(self.tokenizer.chat_template) and _REPLY in self._render([("system", _REPLY), ("user", HOLE)])
        except InputError:
            return False

    def _system(self, system: str | None) -> str | None:
        return system if system is not None and self._has_system_role else None

    def opening(self, system: str | None) -> str:
        """All that comes before the first user turn."""
        if not self.tokenizer.chat_template:
            return self.tokenizer.decode(self.tokenizer.encode(""))
        system = self._system(system)
        if system not in self._openings:
            turns = [("user", HOLE)] if system is None else [("system", system), ("user", HOLE)]
            self._openings[system] = self._render(turns).split(HOLE)[0]
        return self._openings[system]

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        encodings = self.tokenizer.backend_tokenizer.encode_batch_fast(texts, add_special_tokens=False)
        return [encoding.ids for encoding in encodings]

    def endings(self, closer: int) -> list[int]:
        """Tokens that hold what `closer` says, such as `."` for a quote, or any line break for white space."""
        if closer not in self._endings:
            wanted = self._spellings[closer].strip() or "\n"
            self._endings[closer] = [token for token, text in enumerate(self._spellings) if wanted in text]
        return self._endings[closer]

    @cached_property
    def _spellings(self) -> list[str]:
        every = [[token] for token in range(len(self.tokenizer))]
        return self.tokenizer.backend_tokenizer.decode_batch(every, skip_special_tokens=False)

    def scripts(self, conversations: Sequence[Sequence[Prompt]], max_turns: int) -> list[list[int]]:
        """One script for each run of prompts. A mark is always followed by the token that closes it."""
        split = []
        for prompts in conversations:
            system = self._system(prompts[0].system)
            turns = [turn for prompt in prompts for turn in _turns(prompt, system)][:max_turns]
            body = "".join(turn + self.to_assistant + _REPLY + self.to_user for turn in turns)
            split.append(re.split(f"([{HOLE}{_REPLY}])", self.opening(system) + body))
        texts = list({part for parts in split for part in parts} - _MARKS.keys())
        ids = dict(zip(texts, self.encode(texts), strict=True)) | {text: [mark] for text, mark in _MARKS.items()}
        return [_closed([ids[part] for part in parts], self.tokenizer.eos_token_id) for parts in split]


def _turns(prompt: Prompt, system: str | None) -> list[str]:
    """A chat has at most one system message, so a prompt with another says it in its first turn."""
    first, *rest = prompt.wrapped()
    return [first if prompt.system in (None, system) else f"{prompt.system}\n\n{first}", *rest]


def _closed(pieces: list[list[int]], end: int) -> list[int]:
    """Joins text and marks, which alternate, putting `end` after any mark that no text follows."""
    script = list(pieces[0])
    for piece in pieces[1:]:
        script += piece or [end]
    return script
