"""Whole runs of the command."""

import json
import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path
from typing import Any

import pytest
import torch
import torch.distributed as dist
from safetensors.torch import load_file
from support import BLOCK, FIXTURES, HELD_OUT, MAX_TOKENS, ROOT, counts, counts_of_specdec, facts, train, without

from specdec_train.cli import main
from specdec_train.learner import Learner
from specdec_train.seeds import BUILT_IN


def weights(out: Path) -> torch.Tensor:
    return torch.cat([tensor.float().flatten() for _, tensor in sorted(load_file(out / "model.safetensors").items())])


def train_in_two(flags: list[str], out: Path, *more: str, program: str | None = None) -> None:
    launch = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    start = ["--no-python", sys.executable, "-c", program] if program else ["-m", "specdec_train"]
    command = ["--nproc-per-node=2", *start, "train", *flags, *more, f"--out={out}"]
    subprocess.run([*launch, *command], cwd=ROOT / "tools" / "train", check=True, timeout=600)


def test_training_raises_held_out_acceptance_and_the_card_says_so(trained: Path) -> None:
    result = facts(trained)
    assert result["before"] < 1.1
    assert result["held_out"]["acceptance_length"] > 1.5
    card = (trained / "README.md").read_text()
    assert f"**{result['held_out']['acceptance_length']:.2f}**" in card
    assert "--suite prompts.txt" in card
    assert str(trained.parent) not in card


def test_specdec_gets_the_reported_acceptance(trained: Path, model: Path) -> None:
    assert counts_of_specdec(model, trained, BLOCK) == counts(trained)


def test_two_processes_train_the_same_model_as_one(flags: list[str], tmp_path: Path) -> None:
    # Rounding grows with every step, so the runs are short.
    train_in_two(flags, tmp_path / "two", "--steps=6")
    train(flags, tmp_path / "one", "--steps", 6)
    train(flags, tmp_path / "half", "--steps", 6, "--batches", 1)
    one, two, half = (weights(tmp_path / name) for name in ("one", "two", "half"))
    assert (two - one).norm() < 0.02 * (half - one).norm()


OTHER_SIGNS = """
import os, torch
from specdec_train.cli import main
eigh, sign = torch.linalg.eigh, -1 if int(os.environ["RANK"]) else 1
torch.linalg.eigh = lambda x: torch.return_types.linalg_eigh((eigh(x)[0], sign * eigh(x)[1]))
main()
"""


def test_two_processes_start_from_the_same_dspark(flags: list[str], tmp_path: Path) -> None:
    """Its Markov head starts from eigenvectors, whose signs each machine may choose."""
    flags = [*flags, "--kind=dspark", "--rank=8", "--steps=6"]
    train_in_two(flags, tmp_path / "two", program=OTHER_SIGNS)
    train(flags, tmp_path / "one")
    train(flags, tmp_path / "half", "--batches", 1)
    one, two, half = (weights(tmp_path / name) for name in ("one", "two", "half"))
    assert (two - one).norm() < 0.02 * (half - one).norm()


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_killed_run_resumes_to_the_same_weights(
    flags: list[str], trained: Path, tmp_path: Path, capsys: pytest.CaptureFixture[str]
) -> None:
    def die_in_step_three() -> None:
        step = Learner.step

        def fatal(learner: Learner, number: int, *rest: Any) -> torch.Tensor:
            if number == 3:
                os.kill(os.getpid(), signal.SIGKILL)
            return step(learner, number, *rest)

        pytest.MonkeyPatch().setattr(Learner, "step", fatal)
        train(flags, tmp_path, "--report-seconds", 0)

    child = multiprocessing.get_context("fork").Process(target=die_in_step_three)
    child.start()
    child.join()
    assert child.exitcode == -signal.SIGKILL
    train(flags, tmp_path)
    assert "resuming after step 3" in capsys.readouterr().err
    assert weights(tmp_path).equal(weights(trained))


def test_init_starts_from_the_drafter_and_compare_keeps_the_best(
    flags: list[str], trained: Path, tmp_path: Path
) -> None:
    changes = ["--compare", "distill=1", "weights=decay,focus=0", "--trial-steps", "2"]
    result = train(flags, tmp_path, "--init", trained, "--steps", 1, *changes)
    assert result["before"] == facts(trained)["held_out"]["acceptance_length"]
    assert result["held_out"]["acceptance_length"] > 0.8 * result["before"]
    assert len(result["trials"]) == 3
    chosen = ",".join(f"{name}={value}" for name, value in result["recipe"].items())
    assert chosen == max(result["trials"], key=lambda trial: trial[1])[0]


def test_a_run_stopped_before_training_measures_its_start_again(
    flags: list[str], trained: Path, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    start, out = tmp_path / "start", tmp_path / "out"
    train(flags, start, "--steps", 1)
    with monkeypatch.context() as patch:
        patch.setattr(Learner, "step", lambda *_: sys.exit("stopped"))
        with pytest.raises(SystemExit, match="stopped"):
            train(flags, out, "--init", start, "--steps", 1)
    shutil.copy(trained / "model.safetensors", start)
    result = train(flags, out, "--init", start, "--steps", 1)
    assert result["before"] == facts(trained)["held_out"]["acceptance_length"]


def test_measure_repeats_the_report(trained: Path, model: Path, capsys: pytest.CaptureFixture[str]) -> None:
    paths = ["--model", str(model), "--draft", str(trained), "--suite", str(model / "held-out.txt")]
    main(["measure", *paths, "--device=cpu", f"--max-tokens={MAX_TOKENS}", "--history=50"])
    short, long = map(json.loads, capsys.readouterr().out.splitlines())
    assert (short["history"], short["rounds"]) == (0, facts(trained)["held_out"]["rounds"])
    assert (long["history"], long["prompts"]) == (50, len(HELD_OUT))


@pytest.mark.parametrize(
    ("more", "message"),
    [
        (["--rate", "nan"], "--rate must be between"),
        (["--rank", "8"], "--rank needs --kind dspark"),
        (["--rows", "3"], "multiple of --join"),
        (["--compare", "speed=2"], "expected NAME=VALUE"),
        (["--suite", "absent.jsonl"], "absent.jsonl: cannot be read"),
        (["--length", "100000"], "--length must be at most"),
        (["--model", "model.gguf"], "safetensors"),
        (["--model", str(FIXTURES / "expected")], "cannot load"),
        (["--init", str(FIXTURES / "qwen3")], "lacks 'dflash_config'"),
    ],
)
def test_mistakes_are_named(flags: list[str], tmp_path: Path, more: list[str], message: str) -> None:
    with pytest.raises(SystemExit, match=message):
        train(flags, tmp_path, *more)


def test_earlier_work_is_never_overwritten(flags: list[str], trained: Path, model: Path, tmp_path: Path) -> None:
    with pytest.raises(SystemExit, match="holds a run with other rows, seed"):
        train(flags, trained, "--seed", 1, "--rows", 2)
    with pytest.raises(SystemExit, match=r"already holds model\.safetensors"):
        train(flags, model)
    with pytest.raises(SystemExit, match="it is for another target"):
        train(flags, tmp_path, "--model", FIXTURES / "qwen3", "--init", trained)


def test_a_run_that_could_not_start_takes_corrected_flags(flags: list[str], tmp_path: Path) -> None:
    with pytest.raises(SystemExit, match="raise --length"):
        train(flags, tmp_path, "--length", 16)
    assert train(flags, tmp_path, "--steps", 1)["step"] == 1


def test_an_exclusion_that_drops_everything_is_named(flags: list[str], tmp_path: Path) -> None:
    (tmp_path / "test.txt").write_text(json.dumps(["<|im_end|>\n<|im_start|>assistant"]))  # Every chat has this.
    with pytest.raises(SystemExit, match="quote a prompt of --exclude"):
        train(flags, tmp_path / "out", "--exclude", tmp_path / "test.txt")


def test_unused_templates_are_pointed_out(flags: list[str], tmp_path: Path, capsys: pytest.CaptureFixture[str]) -> None:
    train(flags, tmp_path, "--seeds", BUILT_IN[0], "--steps", 1)
    assert "needs --seed-share" in capsys.readouterr().err


@pytest.mark.parametrize(("flag", "default", "has"), [("--layers", 3, 1), ("--block", 16, BLOCK)])
def test_init_refuses_another_shape_unless_the_run_has_begun(
    flags: list[str],
    trained: Path,
    tmp_path: Path,
    capsys: pytest.CaptureFixture[str],
    flag: str,
    default: int,
    has: int,
) -> None:
    message = f"{flag} {default} cannot change the drafter of --init, which has {has}"
    with pytest.raises(SystemExit, match=message):
        train(flags, tmp_path, "--init", trained, flag, default)
    train(without(flags, flag), tmp_path, "--init", trained, "--steps", 1)
    assert train(flags, tmp_path, "--init", trained, "--steps", 2, flag, default)["step"] == 2
    assert message in capsys.readouterr().err


def test_more_processes_resume_with_the_same_steps(flags: list[str], tmp_path: Path) -> None:
    flags, one = without(flags, "--batches"), tmp_path / "one"
    train(flags, one, "--steps", 2)
    start, two = weights(one), shutil.copytree(one, tmp_path / "two")
    train(flags, one, "--steps", 5)
    train_in_two(flags, two, "--steps=5")
    assert facts(two)["batches"] == 1
    assert (weights(two) - weights(one)).norm() < 0.01 * (start - weights(one)).norm()


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("flag", ["--suite", "--held-out", "--exclude"])
def test_machines_with_other_prompts_are_refused(flags: list[str], tmp_path: Path, flag: str) -> None:
    def machine(rank: int) -> None:
        os.environ.update(RANK=str(rank), WORLD_SIZE="2")
        meet = partial(dist.init_process_group, init_method=(tmp_path / "meeting").as_uri(), rank=rank, world_size=2)
        pytest.MonkeyPatch().setattr(dist, "init_process_group", meet)
        (tmp_path / str(rank)).mkdir()
        os.chdir(tmp_path / str(rank))
        Path("mine.txt").write_text(f"a prompt of machine {rank}\n")
        with pytest.raises(SystemExit, match="prompt files of rank 1 differ"):
            train(flags, Path("out"), flag, "mine.txt", "--steps", 1)

    machines = [
        multiprocessing.get_context("fork").Process(target=machine, args=[rank], daemon=True) for rank in (0, 1)
    ]
    for each in machines:
        each.start()
    for each in machines:
        each.join(120)
    assert [each.exitcode for each in machines] == [0, 0]
    assert not list(tmp_path.rglob("*.pt"))
