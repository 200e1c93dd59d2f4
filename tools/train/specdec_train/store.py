"""What a run keeps in its folder so that it can resume."""

import hashlib
import pickle
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock, Timeout

from . import InputError
from .checkpoint import replace_file
from .seeds import BUILT_IN
from .settings import ANCHORS, BLOCK, LAYERS, Recipe, Settings
from .team import Team

_VERSION = 1
_RESULTS = ("model.safetensors", "config.json", "README.md", "training.json")
_FREE_UNTIL_TRAINING = ("rows", "anchors", "batches")  # So that running out of memory loses no conversations.
# The field only counts through the prompts that it gives.
_FREE_TO_CHANGE = ("out", "minutes", "steps", "report_seconds", "device", "parallel", "field")


@dataclass
class Progress:
    seconds: float = 0.0
    parts: int = 0
    writing_seconds: float | None = None  # Set once all conversations are written.
    before: float | None = None  # Held-out acceptance of the drafter that the run started from.
    trials: list[tuple[str, float]] = field(default_factory=list)
    training_from: float | None = None
    step: int = 0
    # The rest are optional in this format.
    batches: int | None = None  # In a step.
    cpu_anchors: int = ANCHORS  # The default for a CPU when training began.
    step_seconds: float = 0.0  # The last step's time, if it ran on a CPU.


@contextmanager
def locked(out: str, team: Team) -> Iterator[None]:
    """Keeps other runs out of the folder. The system drops the lock when its process dies."""
    folder = Path(out, "run")
    if team.agree(not folder.exists()):  # Not even a lock is left among another's files.
        _refuse_results(out, team)
    with ExitStack() as held:
        taken = False
        if team.leads:
            folder.mkdir(parents=True, exist_ok=True)
            try:
                held.enter_context(FileLock(folder / "lock", timeout=0))
            except Timeout:
                taken = True
        if team.agree(taken):
            raise InputError(f"another run is using {out}: wait for it to end, or choose another --out")
        yield


def _refuse_results(out: str, team: Team) -> None:
    if found := team.agree([name for name in _RESULTS if Path(out, name).exists()]):
        raise InputError(f"{out} already holds {', '.join(found)}: choose another --out")


class Store:
    """Files under OUT/run. Every process gets what the first one reads, so machines need share no disk."""

    def __init__(
        self, settings: Settings, recipe: Recipe, templates: int, inputs: object, weights: str, team: Team
    ) -> None:
        self.folder, self.team = Path(settings.out) / "run", team
        identity = {key: value for key, value in asdict(settings).items() if key not in _FREE_TO_CHANGE}
        identity |= asdict(recipe) | {"prompts": hashlib.sha256(repr(inputs).encode()).hexdigest(), "format": _VERSION}
        identity |= {"target_weights": weights, "layers": settings.layers or LAYERS, "block": settings.block or BLOCK}
        identity |= {"anchors": settings.anchors or ANCHORS, "templates": templates}
        for key, what in (("prompts", "prompt files"), ("target_weights", "target's weights")):
            first, *others = team.gather(identity[key])
            if ranks := [str(rank) for rank, other in enumerate(others, 1) if other != first]:
                raise InputError(
                    f"the {what} of rank {', '.join(ranks)} differ from rank 0's: give every machine the same"
                )
        earlier, saved = self.load("settings"), self.load("progress") or {"progress": {}, "learner": None}
        self.progress, self.learner_state = Progress(**saved["progress"]), saved["learner"]
        if not (earlier and self.progress.parts):  # Until then, this run cannot have written them.
            _refuse_results(settings.out, team)
        if earlier:  # In this format, a flag that a run lacks has its default, and the other two keys are optional.
            earlier = asdict(Settings()) | asdict(Recipe()) | {"target_weights": weights, "templates": 1} | earlier
        free: tuple[str, ...] = () if self.progress.step else _FREE_UNTIL_TRAINING
        if settings.init:  # That drafter has its own shape.
            free += ("layers", "block")
        changed = [key for key in identity if earlier and identity[key] != earlier.get(key) and key not in free]
        if changed and self.progress.parts:
            names = ", ".join(changed).replace("_", "-")
            advice = ", or give --field if the run read that field alone" if "prompts" in changed else ""
            raise InputError(f"{settings.out} holds a run with other {names}: choose another --out{advice}")
        if changed:  # Nothing of worth was done yet.
            self.progress = Progress()
            self.save("held-out", None)
        self.save("settings", identity)
        self._started = time.monotonic() - self.progress.seconds

    def elapsed(self) -> float:
        """Time spent so far, by this process's own clock."""
        return time.monotonic() - self._started

    def seconds(self) -> float:
        """Time spent so far, earlier attempts included. All processes get the same answer."""
        self.progress.seconds = self.team.agree(self.elapsed())
        return self.progress.seconds

    def commit(self, learner_state: object = None) -> None:
        self.seconds()
        self.save("progress", {"progress": asdict(self.progress), "learner": learner_state})

    def save(self, name: str, value: object) -> None:
        if self.team.leads:
            replace_file(self.folder / f"{name}.pt", lambda path: torch.save(value, path))

    def load(self, name: str) -> Any:
        return _load(self.folder / f"{name}.pt", self.team)


def stored_templates(out: str, team: Team) -> int:
    """How many files of built-in templates a run reads. It keeps to those that there were when it began."""
    earlier = _load(Path(out, "run", "settings.pt"), team)
    return earlier.get("templates", 1) if earlier else len(BUILT_IN)


def _load(path: Path, team: Team) -> Any:
    try:
        value = torch.load(path, "cpu", weights_only=True) if team.leads and path.exists() else None
    except (RuntimeError, EOFError, OSError, pickle.UnpicklingError):
        raise InputError(f"{path} is damaged: choose another --out to start again") from None
    return team.agree(value)
