"""What the tests share."""

import json
from pathlib import Path
from typing import Any

from specdec_train.cli import main

ROOT = Path(__file__).resolve().parents[3]
FIXTURES = ROOT / "internal" / "fixture" / "testdata"
BLOCK, MAX_TOKENS = 6, 20
HELD_OUT = ["red fox", "a tall tree", "why?", "12 + 30", "Hello", "sea and sky"]


def train(flags: list[str], out: Path, *more: object) -> dict[str, Any]:
    """Runs the command in this process, and returns its training.json."""
    main(["train", *flags, "--out", str(out), *map(str, more)])
    return facts(out)


def facts(out: Path) -> dict[str, Any]:
    return json.loads((out / "training.json").read_text())


def without(flags: list[str], *names: str) -> list[str]:
    """Leaves out flags that take one value."""
    return [
        word for before, word in zip(["", *flags], flags, strict=False) if word not in names and before not in names
    ]
