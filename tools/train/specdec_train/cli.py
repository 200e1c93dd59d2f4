"""The command: flags and exit codes."""

import argparse
import json
import re
import sys
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

from . import InputError
from .settings import Recipe, Settings
from .suites import read_suite


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("specdec-train", description="Trains block-diffusion drafters for specdec.")
    commands = parser.add_subparsers(required=True)
    train = commands.add_parser("train", help="train or fine-tune a drafter")
    train.set_defaults(command=_train)
    for each in (*fields(Settings), *fields(Recipe)):
        options = {key: value for key, value in each.metadata.items() if key != "range"}
        if options["type"] is bool:
            options = {"action": "store_true", "help": options["help"]}
        elif "nargs" in options:
            options["action"] = "extend"
        elif each.default not in (None, ""):
            options["help"] += f" (default {each.default})"
        train.add_argument("--" + each.name.replace("_", "-"), default=argparse.SUPPRESS, **options)

    measure = commands.add_parser("measure", help="print drafters' acceptance in F32, as JSON Lines")
    measure.set_defaults(command=_measure)
    measure.add_argument("--model", required=True, help="the target: a Hugging Face name or a folder")
    measure.add_argument("--draft", required=True, nargs="+", action="extend", help="drafters to measure")
    measure.add_argument("--suite", required=True, nargs="+", action="extend", type=Path, help="prompts")
    measure.add_argument("--field", help="the field or column that holds the prompt")
    measure.add_argument("--limit", type=_positive, help="take the first prompts of each suite")
    measure.add_argument("--max-tokens", type=_positive, default=256, help="tokens in an answer (default 256)")
    measure.add_argument("--history", type=_positive, help="also measure after this many tokens of other turns")
    measure.add_argument("--temperature", type=_temperature, default=0.0, help="of the answers (default 0, greedy)")
    measure.add_argument("--device", choices=("auto", "cpu", "cuda"), default="auto", help="where to run")
    return parser


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not a positive whole number")
    return int(text)


def _temperature(text: str) -> float:
    if not re.fullmatch(r"[0-9]*\.?[0-9]+", text) or not (float(text) == 0 or 0.01 <= float(text) <= 10):
        raise argparse.ArgumentTypeError(f"{text} is neither 0 nor a number from 0.01 to 10")
    return float(text)


def _from_flags(kind: Any, flags: argparse.Namespace) -> Any:
    given = {each.name: getattr(flags, each.name) for each in fields(kind) if each.name in flags}
    return kind(**{name: tuple(value) if isinstance(value, list) else value for name, value in given.items()})


# The commands import PyTorch late, so that help and mistakes in flags answer at once.
def _train(flags: argparse.Namespace) -> None:
    settings, recipe = _from_flags(Settings, flags), _from_flags(Recipe, flags)
    import torch

    from .run import Run
    from .store import locked
    from .team import Team

    team = Team(settings.device)
    try:
        with locked(settings.out, team):
            Run(settings, recipe, team)()
    except torch.OutOfMemoryError:
        raise InputError("the GPU ran out of memory: lower --parallel if writing, or --rows if training") from None
    finally:
        team.close()


def _measure(flags: argparse.Namespace) -> None:
    suites = {path: read_suite(path, flags.field)[: flags.limit] for path in flags.suite}
    import torch

    from .evaluate import evaluate
    from .target import Target
    from .team import Team

    target = Target(flags.model, Team(flags.device).device, torch.float32)
    for result in evaluate(target, flags.draft, suites, flags.max_tokens, flags.history or 0, flags.temperature):
        print(json.dumps(result), flush=True)


def main(arguments: Sequence[str] | None = None) -> None:
    flags = _parser().parse_args(arguments)
    try:
        flags.command(flags)
    except (InputError, OSError) as error:
        sys.exit(f"specdec-train: {error}")
    except KeyboardInterrupt:
        print("specdec-train: interrupted; the same command resumes training", file=sys.stderr)
        sys.exit(130)
