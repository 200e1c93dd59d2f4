"""Acceptance of finished drafters on suites, in F32, with or without a long history."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch

from . import InputError
from .checkpoint import load_drafter
from .replay import Acceptance, after_history, record, replay
from .suites import Prompt
from .target import Target


def evaluate(
    target: Target,
    drafts: Sequence[str],
    suites: dict[Path, list[Prompt]],
    max_tokens: int,
    history: int,
    temperature: float = 0.0,
) -> Iterator[dict[str, Any]]:
    """A result for each history, drafter and suite, on first turns."""
    drafters = {name: load_drafter(name, target) for name in drafts}
    origins = [path for path, prompts in suites.items() for _ in prompts]
    every = [prompt for prompts in suites.values() for prompt in prompts]
    if history and len(every) < 2:
        raise InputError("--history is made of the other prompts: give at least two")
    scripts = target.chat.scripts([[prompt] for prompt in every], 1)
    needed, limit = max(map(len, scripts)) + history + max_tokens, target.config.max_position_embeddings
    if needed > limit:
        raise InputError(f"this needs {needed} positions and the target has {limit}: lower --history or --max-tokens")
    torch.manual_seed(0)
    temperatures = [temperature] * len(every)
    records = record(target, scripts, max_tokens, temperatures)
    for before in sorted({0, history}):
        if before:
            records = record(target, after_history(target, every, records, before), max_tokens, temperatures)
        for name, drafter in drafters.items():
            counts = replay(target, drafter, records)
            for path, prompts in suites.items():
                result = Acceptance.of([each for each, origin in zip(counts, origins, strict=True) if origin == path])
                yield {
                    "draft": name,
                    "suite": path.name,
                    "history": before,
                    "temperature": temperature,
                    "prompts": len(prompts),
                    "rounds": result.rounds,
                    "acceptance_length": round(result.length, 4),
                }
