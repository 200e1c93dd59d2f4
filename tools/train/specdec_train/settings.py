"""What a training run is told. Each field is a flag of the command."""

from dataclasses import dataclass, field, fields, replace
from typing import Any

from . import InputError

LAYERS, BLOCK, RANK = 3, 16, 256
ANCHORS, CPU_ANCHORS = 128, 32
KINDS = {"dflash": "DFlash", "dspark": "DSpark", "dspine": "DSpine"}


def _flag(default: Any, kind: type, text: str, low: float = 0, high: float = 1e9, **options: Any) -> Any:
    return field(default=default, metadata={"type": kind, "help": text, "range": (low, high), **options})


def _check(settings: Any) -> None:
    for each in fields(settings):
        value, (low, high) = getattr(settings, each.name), each.metadata["range"]
        flag, choices = "--" + each.name.replace("_", "-"), each.metadata.get("choices")
        if isinstance(value, int | float) and not low <= value <= high:
            raise InputError(f"{flag} must be between {low:g} and {high:g}, not {value}")
        if choices and value not in (None, *choices):
            raise InputError(f"{flag} must be {' or '.join(choices)}, not {value}")


@dataclass(frozen=True)
class Recipe:
    """The choices in the loss, which `--compare` can make by measuring."""

    weights: str = _flag("pace", str, "weigh guesses by D-PACE, or by a fixed decay", choices=("pace", "decay"))
    smoothing: float = _flag(0.5, float, "D-PACE's floor under the chance of passing a guess", high=1)
    balance: float = _flag(0.0, float, "divide a block's weights by its expected length to this power", high=2)
    distill: float = _flag(0.0, float, "temperature of the target's distribution as label; 0 is its best token", high=2)
    focus: float = _flag(3.0, float, "extra odds of anchoring a block where the target is unsure", high=100)
    variation: float = _flag(0.0, float, "the share of the loss that is total variation, not cross entropy", high=1)

    def __post_init__(self) -> None:
        _check(self)

    def changed(self, change: str) -> "Recipe":
        """Applies `name=value`, or several with commas between them."""
        kinds = {each.name: each.metadata["type"] for each in fields(self)}
        try:
            pairs = [pair.split("=") for pair in change.split(",")]
            return replace(self, **{name: kinds[name](value) for name, value in pairs})
        except (KeyError, ValueError):
            raise InputError(f"--compare {change}: expected NAME=VALUE, naming one of {', '.join(kinds)}") from None

    def __str__(self) -> str:
        return ",".join(f"{each.name}={getattr(self, each.name)}" for each in fields(self))


@dataclass(frozen=True)
class Settings:
    model: str = _flag("", str, "the target: a Hugging Face name or a folder", required=True)
    out: str = _flag("", str, "the drafter's folder; a run that it holds is resumed", required=True)
    init: str | None = _flag(None, str, "a drafter to start from")
    minutes: float = _flag(20.0, float, "time for writing, comparing and training together", low=0.01)
    steps: int | None = _flag(None, int, "train for this many steps, however long they take", low=1)
    conversations: int | None = _flag(None, int, "write this many; by default, what 30%% of the time yields", low=1)

    suite: tuple[str, ...] = _flag((), str, "prompts to train on; without any, the target writes its own", nargs="+")
    field: str | None = _flag(None, str, "the field or column that holds the prompt")
    seeds: str | None = _flag(None, str, "templates for the target to complete, in place of the built-in ones")
    seed_share: float = _flag(0.0, float, "the share of prompts that the target writes, beside --suite", high=1)
    exclude: tuple[str, ...] = _flag((), str, "test suites: conversations that quote them are dropped", nargs="+")
    held_out: str | None = _flag(None, str, "prompts to measure on; by default some are set aside")
    held_out_size: int = _flag(64, int, "how many prompts to measure on", low=1)
    thinking: bool = _flag(False, bool, "turn on the chat template's thinking mode")
    sampling: float = _flag(0.0, float, "the share of conversations that teach sampling at temperature 1", high=1)

    kind: str | None = _flag(None, str, "by default that of --init, or else dflash", choices=tuple(KINDS))
    rank: int | None = _flag(
        None, int, f"of a new DSpark's head or DSpine's bridge (default {RANK})", low=1, high=1 << 14
    )
    layers: int | None = _flag(None, int, f"layers of a new drafter (default {LAYERS})", low=1, high=64)
    block: int | None = _flag(
        None, int, f"a new drafter's guesses, plus one for the anchor (default {BLOCK})", low=2, high=64
    )
    length: int = _flag(640, int, "tokens in a conversation", low=16, high=1 << 17)
    max_tokens: int = _flag(384, int, "tokens in an answer", low=2, high=1 << 17)
    join: int = _flag(4, int, "conversations joined into one long chat", low=1)
    long_share: float = _flag(0.3, float, "the share of batches made of long chats", high=1)
    reach: int = _flag(8192, int, "the farthest position that long chats skip to")

    rows: int | None = _flag(None, int, "conversations in a batch; by default by the device and target", low=1)
    anchors: int | None = _flag(
        None, int, f"blocks for each conversation (default {ANCHORS}, on a CPU {CPU_ANCHORS})", low=1
    )
    batches: int | None = _flag(None, int, "batches in a step; by default one for each process", low=1)
    parallel: int | None = _flag(None, int, "conversations written at once; by default what fits", low=1)
    rate: float = _flag(1e-3, float, "the peak learning rate", high=1)
    compare: tuple[str, ...] = _flag((), str, "changes to the recipe to try in turn, such as distill=1", nargs="+")
    trial_steps: int = _flag(300, int, "steps that each of those gets", low=1)
    report_seconds: float = _flag(60.0, float, "time between measuring and saving")
    seed: int = _flag(0, int, "the random seed", high=2**62)
    device: str = _flag("auto", str, "where to run", choices=("auto", "cpu", "cuda"))

    def __post_init__(self) -> None:
        _check(self)
        if self.rows and self.rows % self.join:
            raise InputError(f"--rows must be a multiple of --join, which is {self.join}")
        if self.rank and self.kind in (None, "dflash"):
            raise InputError("--rank needs --kind dspark or dspine")
        for change in self.compare:
            Recipe().changed(change)
