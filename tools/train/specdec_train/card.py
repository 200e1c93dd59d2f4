"""The model card, and the same facts as JSON."""

import json
import shlex
from dataclasses import asdict
from pathlib import Path

import torch

from .checkpoint import replace_file
from .drafter import Drafter
from .learner import Learner
from .replay import Acceptance
from .settings import KINDS, Recipe, Settings
from .store import Progress

_PATHS = ("model", "init", "suite", "seeds", "exclude", "held_out")


def write_card(
    learner: Learner, given: Recipe, recipe: Recipe, progress: Progress, result: Acceptance, prompts: int
) -> None:
    """`given` is the recipe of the flags, and `recipe` the one that the trials chose."""
    settings = learner.settings
    shape, device, corpus = learner.drafter.shape, learner.target.device, learner.corpus
    hardware = f"{learner.team.size} × " + (torch.cuda.get_device_name(device) if device.type == "cuda" else "CPU")
    size = sum(weight.numel() for weight in learner.drafter.parameters())
    sources = [f"`{_short(path)}`" for path in settings.suite]
    if settings.seed_share or not sources:
        sources.append("templates that the target completed")
    excluded = ", ".join(f"`{_short(path)}`" for path in settings.exclude) or "none"
    decoding = f"{settings.sampling:.0%} at temperature 1 and the rest greedy" if settings.sampling else "greedy"
    card = f"""\
---
base_model: {json.dumps(_short(settings.model))}
tags: [{shape.kind}, speculative-decoding]
---

# A {KINDS[shape.kind]} drafter for {_short(settings.model)}

A {len(shape.windows)}-layer drafter with {size / 1e6:.3g}M parameters and block {shape.block}.
It is in {_format(learner.drafter)}, and reads the target's layers {", ".join(map(str, shape.taps))}.

## Acceptance

**{result.length:.2f}** tokens a round, from {progress.before:.2f} at the start: pooled over {prompts} held-out prompts,
{decoding}, up to {settings.max_tokens} tokens each, a chain of {shape.guesses + 1} rows.

## Data

{len(corpus):,} conversations with {corpus.answer_tokens():,} answer tokens, all answered by the target.
Prompts: {", ".join(sources)}.
Suites whose prompts were kept out: {excluded}.

## Recipe

{progress.step:,} steps of {learner.batches * learner.objective.anchors:,} blocks with `{recipe}`.
{progress.seconds / 60:.1f} minutes in all on {hardware}.

```sh
{_command(settings, given)}
```
"""
    if progress.trials:
        card += f"\n| Recipe | Held-out acceptance after {settings.trial_steps} steps |\n|---|---|\n"
        card += "".join(f"| `{name}` | {length:.3f} |\n" for name, length in progress.trials)
    held_out = {"prompts": prompts, **asdict(result), "acceptance_length": result.length}
    facts = {"version": 1, "held_out": held_out, "recipe": asdict(recipe), **asdict(progress)}
    replace_file(Path(settings.out, "README.md"), lambda path: path.write_text(card, encoding="utf-8"))
    replace_file(Path(settings.out, "training.json"), lambda path: path.write_text(json.dumps(facts, indent=2) + "\n"))


def _format(drafter: Drafter) -> str:
    if drafter.adapted:
        return (
            f"specdec's format for adapted drafters, with the embedding and head of {_short(drafter.adapted['donor'])}"
        )
    return (
        "DeepSpec's format" if drafter.shape.next_token else "DSpine's format" if drafter.bridge else "z-lab's format"
    )


def has_card(folder: Path, step: int) -> bool:
    """Whether the card for this step is written. Its owner may have edited it since."""
    try:
        return (folder / "README.md").exists() and json.loads((folder / "training.json").read_bytes())["step"] == step
    except (OSError, ValueError, KeyError, TypeError):
        return False


def _short(name: str) -> str:
    """Cards get published, so they leave out where a file was."""
    path = Path(name)
    return path.resolve().name if name.startswith(".") else path.name if path.is_absolute() else name


def _command(settings: Settings, recipe: Recipe) -> str:
    """The flags that differ from the defaults."""
    given = asdict(settings) | asdict(recipe) | {"out": "OUT"}
    defaults, words = asdict(Settings()) | asdict(Recipe()), ["specdec-train", "train"]
    for name, value in given.items():
        if value != defaults[name]:
            values = [] if value is True else [str(each) for each in (value if isinstance(value, tuple) else [value])]
            words += ["--" + name.replace("_", "-"), *(map(_short, values) if name in _PATHS else values)]
    return shlex.join(words)
