"""What the tests share."""

import json
import os
import subprocess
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


def counts(out: Path) -> tuple[int, int]:
    """The rounds and accepted guesses that a run reports."""
    held_out = facts(out)["held_out"]
    return held_out["rounds"], held_out["accepted"]


def counts_of_specdec(model: Path, drafter: Path, block: int) -> tuple[int, int]:
    command = [os.environ["SPECDEC"], "generate", "--model", str(model), "--draft", str(drafter), "--json"]
    command += f"--device cpu --threads 1 --quant f32 --block {block} --max-tokens {MAX_TOKENS}".split()
    stats = [json.loads(subprocess.check_output([*command, prompt]))["stats"] for prompt in HELD_OUT]
    return sum(each["rounds"] for each in stats), sum(each["accepted"] for each in stats)


def without(flags: list[str], *names: str) -> list[str]:
    """Leaves out flags that take one value."""
    return [
        word for before, word in zip(["", *flags], flags, strict=False) if word not in names and before not in names
    ]
