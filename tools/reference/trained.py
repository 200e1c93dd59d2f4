"""Count a trained stepwise drafter's accepted guesses, round by round, with speculators' own code.

Usage: python tools/reference/trained.py SPECULATORS
       python tools/reference/trained.py SPECULATORS TARGET EAGLE3_DRAFTER CAPTURE

The first form trains a tiny Qwen3.5 and then an MTP head for it, and writes both with the counts that the tests expect.
The second prints the counts of a drafter in speculators' format, for the greedy answers in a folder from
`specdec capture --quant f32 --answers generated`.
"""

import json
import shutil
import sys
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import load_file, save_file
from stepwise import FIXTURES, mtp_layer, mtp_step, mtp_tensors, run_target
from torch import Tensor

OUT = Path(__file__).resolve().parents[2] / "internal" / "fixture" / "testdata" / "qwen35-trained"
GUESSES, VOCABULARY, PROMPT, ANSWER = 3, 24, 8, 14


def count(tokens: list[int], prompt: int, guess: Callable[[int], list[int]]) -> list[int]:
    """Walk a greedy answer as decoding would. Its last token is always the target's own."""
    anchor, counts = prompt, []
    while anchor < len(tokens) - 1:
        right = [a == b for a, b in zip(guess(anchor), tokens[anchor + 1 : -1], strict=False)]
        counts.append([*right, False].index(False))
        anchor += counts[-1] + 1
    return counts


def texts(rule: Tensor, number: int, length: int) -> Tensor:
    """Each token mostly follows from the two before it, so a head needs both its state and its token."""
    tokens = torch.randint(VOCABULARY, (number, length))
    for i in range(2, length):
        follows = torch.rand(number) < 0.9
        tokens[follows, i] = rule[tokens[:, i - 2] % 4, tokens[:, i - 1]][follows]
    return tokens


def fit(model: Any, steps: int, loss: Callable[[], Tensor]) -> None:
    optimiser = torch.optim.AdamW(model.parameters(), 1e-2)
    with torch.enable_grad():
        for _ in range(steps):
            optimiser.zero_grad()
            loss().backward()  # type: ignore[no-untyped-call]
            optimiser.step()
    model.bfloat16().float().eval().requires_grad_(False)


def train_mtp() -> None:
    torch.manual_seed(1)
    settings = json.loads((FIXTURES / "qwen35" / "config.json").read_text())
    settings |= {"vocab_size": VOCABULARY, "hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2}
    settings |= {"layer_types": ["linear_attention", "full_attention"], "bos_token_id": None, "eos_token_id": None}
    target = transformers.Qwen3_5ForCausalLM(transformers.Qwen3_5TextConfig(**settings, mtp_num_hidden_layers=1))
    target.set_attn_implementation("eager")
    rule = torch.randint(VOCABULARY, (4, VOCABULARY))
    fit(target, 150, lambda: target(tokens := texts(rule, 16, 32), labels=tokens).loss)
    layer = mtp_layer(target)

    def head_loss() -> Tensor:
        tokens = texts(rule, 16, 32)
        states = target.model(tokens).last_hidden_state
        logits = mtp_step(target, layer, None, states[:, :-2], tokens[:, 1:-1], 0)[1]
        return torch.nn.functional.cross_entropy(logits.mT, tokens[:, 2:])

    fit(layer, 15, head_loss)  # A head that is always right would show little.
    shutil.rmtree(OUT, ignore_errors=True)
    target.config.save_pretrained(OUT)
    tensors = {name: t.bfloat16() for name, t in (target.state_dict() | mtp_tensors(layer)).items()}
    save_file(tensors, OUT / "model.safetensors", {"format": "pt"})
    target = transformers.Qwen3_5ForCausalLM.from_pretrained(OUT, dtype=torch.float32, attn_implementation="eager")
    answers = [answer_with_head(target, layer, prompt[None]) for prompt in texts(rule, 24, PROMPT)]
    (OUT / "expected.json").write_text(json.dumps(answers, separators=(",", ":")) + "\n")
    print([answer["accepted"] for answer in answers])


def answer_with_head(target: Any, layer: Any, prompt: Tensor) -> dict[str, list[int]]:
    tokens = target.generate(prompt, max_new_tokens=ANSWER, do_sample=False)
    states = target.model(tokens).last_hidden_state

    def guess(anchor: int) -> list[int]:
        cache, guesses = transformers.DynamicCache(), []
        state, following, first = states[:, :anchor], tokens[:, 1 : anchor + 1], 0
        for end in range(anchor, anchor + GUESSES):
            state, logits = mtp_step(target, layer, cache, state, following, first)
            state, following, first = state[:, -1:], logits[:, -1:].argmax(-1), end
            guesses.append(int(following))
        return guesses

    whole = tokens[0].tolist()
    return {"prompt": whole[:PROMPT], "answer": whole[PROMPT:], "accepted": count(whole, PROMPT, guess)}


def count_eagle3(target_name: str, drafter: str, capture: Path, guesses: int = 7) -> None:
    """The training-time test is fed the real text. That gives a chain's own guesses as far as they are right."""
    target = transformers.AutoModelForCausalLM.from_pretrained(target_name, dtype=torch.float32)
    code = import_module("speculators")
    config = code.Eagle3SpeculatorConfig.from_pretrained(drafter)
    config.transformer_layer_config._attn_implementation = "sdpa"
    model = code.Eagle3DraftModel(config).eval()
    model.load_state_dict(load_file(Path(drafter) / "model.safetensors"), strict=False)
    model.embed_tokens = target.model.embed_tokens
    for entry in map(json.loads, (capture / "index.jsonl").read_text().splitlines()):
        text = run_target(target, torch.tensor([entry["token_ids"]]))
        following = text.tokens[:, 1:]
        steps = model(text.taps(model.target_layer_ids)[:, :-1], following, following * 0, ttt_steps=guesses)
        ids = torch.cat(steps).T
        chains: list[list[int]] = [[], *(ids + model.d2t[ids]).tolist()]  # by anchor
        print(json.dumps(count(entry["token_ids"], entry["prompt_length"], chains.__getitem__)))


def main() -> None:
    if len(sys.argv) not in (2, 5):
        sys.exit(__doc__)
    sys.path.insert(0, sys.argv[1])
    torch.set_grad_enabled(False)
    torch.compiler.set_stance("force_eager")
    if len(sys.argv) == 2:
        train_mtp()
    else:
        count_eagle3(sys.argv[2], sys.argv[3], Path(sys.argv[4]))


if __name__ == "__main__":
    main()
