"""A small random Qwen3 as the target, and a run on it that takes seconds."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
import torch
from support import BLOCK, FIXTURES, HELD_OUT, MAX_TOKENS, train
from transformers import Qwen3Config, Qwen3ForCausalLM

from specdec_train.target import Target

# Small models gain nothing from threads, and on a busy machine lose much.
os.environ["OMP_NUM_THREADS"] = "1"
torch.set_num_threads(1)


@pytest.fixture(scope="session", autouse=True)
def command(tmp_path_factory: pytest.TempPathFactory) -> None:
    """Builds the command that reads suites, so that no test waits for `go run`."""
    if "SPECDEC" not in os.environ:
        os.environ["SPECDEC"] = str(tmp_path_factory.mktemp("bin") / "specdec")
        build = ["go", "build", "-o", os.environ["SPECDEC"], "./cmd/specdec"]
        subprocess.run(build, cwd=Path(__file__).parents[3], check=True)


@pytest.fixture(scope="session")
def model(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """The last token mostly decides the next, which a drafter learns quickly."""
    folder = tmp_path_factory.mktemp("qwen3")
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 32, "head_dim": 16, "num_hidden_layers": 2, "vocab_size": 300}
    config = Qwen3Config(**sizes, num_attention_heads=2, num_key_value_heads=1, eos_token_id=299)
    qwen3 = Qwen3ForCausalLM(config)
    qwen3.model.embed_tokens.weight.data *= 10
    qwen3.lm_head.weight.data[20:] *= 0.1  # Answers use few tokens.
    qwen3.save_pretrained(folder)
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copy(FIXTURES / "qwen3" / name, folder)
    return folder


@pytest.fixture(scope="session")
def target(model: Path) -> Target:
    return Target(str(model), torch.device("cpu"), torch.float32)


@pytest.fixture(scope="session")
def flags(model: Path) -> list[str]:
    (model / "prompts.txt").write_text("".join(f"item {n * 7}\n" for n in range(40)))
    (model / "held-out.txt").write_text("\n".join(HELD_OUT))
    paths = ["--model", model, "--suite", model / "prompts.txt", "--held-out", model / "held-out.txt"]
    sizes = f"--layers 1 --block {BLOCK} --max-tokens {MAX_TOKENS} --length 48 --join 2 --rows 4 --anchors 8"
    work = "--device cpu --conversations 40 --parallel 32 --batches 2 --steps 40 --rate 0.03"
    return [*map(str, paths), *sizes.split(), *work.split()]


@pytest.fixture(scope="session")
def trained(flags: list[str], tmp_path_factory: pytest.TempPathFactory) -> Path:
    """The folder of one uninterrupted run in one process."""
    out = tmp_path_factory.mktemp("trained")
    train(flags, out)
    return out
