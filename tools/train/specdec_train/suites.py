"""Prompt suites. `specdec prompts` reads them, so that the trainer and `specdec eval` see the same text."""

import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from . import InputError

_CHECKOUT = Path(__file__).resolve().parents[3]
_SCRIPT_MARKS = re.compile("[\ufdd0\ufdd1]")
# The DFlash benchmark's wrappers.
BARE = ("", "")
MATHS = ("", "\nPlease reason step by step, and put your final answer within \\boxed{}.")
CODE = ("Write a solution to the following problem and make sure that it passes the tests:\n```python\n", "\n```")


@dataclass(frozen=True)
class Prompt:
    """The user's side of a conversation. Stored answers are dropped, since the target writes its own."""

    turns: tuple[str, ...]
    system: str | None = None
    wrapper: tuple[str, str] = BARE

    def wrapped(self) -> list[str]:
        return [self.wrapper[0] + turn + self.wrapper[1] for turn in self.turns]


def read_suite(path: Path, field: str | None = None) -> list[Prompt]:
    """Reads any file that `specdec eval` reads, and passes on its notes."""
    command = [*_specdec(), "prompts", f"--suite={path.absolute()}", *([f"--field={field}"] if field else [])]
    done = subprocess.run(command, capture_output=True, check=False)
    messages = done.stderr.decode(errors="replace")
    if done.returncode:
        raise InputError(messages.strip().removeprefix("specdec: ").removesuffix("\nexit status 1"))
    sys.stderr.write(messages)
    return [_prompt(json.loads(line)) for line in done.stdout.splitlines()]


def _specdec() -> list[str]:
    """The checkout's own command comes before an installed one, which may be older."""
    if named := os.environ.get("SPECDEC"):
        return [named]
    if (go := shutil.which("go")) and (_CHECKOUT / "cmd" / "specdec").is_dir():
        return [go, "run", "-C", str(_CHECKOUT), "./cmd/specdec"]
    if installed := shutil.which("specdec"):
        return [installed]
    raise InputError("suites are read by the specdec command: install it or Go, or give its path in SPECDEC")


def _prompt(row: dict[str, Any]) -> Prompt:
    def said(role: str) -> list[str]:
        return [message["content"] for message in row.get("history", []) if message["role"] == role]

    def clean(texts: list[str]) -> tuple[str, ...]:
        return tuple(_SCRIPT_MARKS.sub("\ufffd", text) for text in texts)

    before, _, after = row.get("wrapper", "").partition("{prompt}")
    return Prompt(clean(said("user") + row["turns"]), next(reversed(clean(said("system"))), None), (before, after))
