"""Print a real pair's greedy answers, and the guesses accepted in each round but the last, as JSON Lines.

Usage: python tools/reference/pair.py DRAFTER_FOLDER [TARGET] > cmd/specdec/testdata/pair.jsonl

Everything is F32. The drafter is built from transformers' Qwen3 layers and shares no code with the trainer or with
specdec. A prompt is left out if a near tie could change its answer or its counts.
"""

import json
import sys
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import load_file
from torch import Tensor, nn
from transformers.models.qwen3.modeling_qwen3 import apply_rotary_pos_emb

TARGET, MAX_TOKENS, NEAR_TIE = "HuggingFaceTB/SmolLM2-135M-Instruct", 128, 0.001
LOG = " ".join(f"On day {day} the ship sailed {day * 37 % 90 + 10} miles." for day in range(1, 61))
PROMPTS = [
    "A baker makes 12 trays of 8 rolls and sells 70 rolls. How many are left? Reason step by step.",
    "Write a Python function that checks whether a number is prime.",
    "Explain why the sky is blue.",
    "What is the capital of France?",
    "Write a SQL query that counts the orders of each customer.",
    "Translate into French: The garden is full of flowers.",
    "Write a short poem about the sea.",
    "Summarize in one sentence: The committee met on Monday, reviewed the budget, and agreed to delay the new bridge "
    "by a year.",
    LOG + "\nWrite a Python function that adds up a list of distances.",  # long enough to show a window
]


def read_weights(folder: Path) -> dict[str, Tensor]:
    """A matrix of int8 has a scale for every 32 values."""
    stored = load_file(folder / "model.safetensors")
    return {
        name: tensor.float() * stored[name + "_scale"].float().repeat_interleave(32, 1)
        if tensor.dtype == torch.int8
        else tensor.float()
        for name, tensor in stored.items()
        if not name.endswith("_scale")
    }


class Drafter:
    """DeepSpec's DSpark with a vanilla head and the target's tables, run from nothing for every block."""

    def __init__(self, folder: Path, target: Any) -> None:
        config = transformers.Qwen3Config.from_pretrained(folder)
        if set(config.layer_types) != {"full_attention"} or getattr(config, "is_causal", False):
            sys.exit(f"{folder}: only drafters with full attention are supported")
        self.target, self.config, self.block = target, config, config.block_size
        self.model = transformers.Qwen3Model(config).float()
        del self.model.embed_tokens
        self.model.fc = nn.Linear(len(config.target_layer_ids) * config.hidden_size, config.hidden_size, False)
        self.model.hidden_norm = nn.RMSNorm(config.hidden_size, config.rms_norm_eps)
        weights = read_weights(folder)
        self.w1, self.w2 = (weights.pop(f"markov_head.markov_w{i}.weight") for i in (1, 2))
        self.model.load_state_dict(weights)

    def context(self, states: list[Tensor]) -> Tensor:
        return self.model.hidden_norm(self.model.fc(torch.cat([states[i] for i in self.config.target_layer_ids], -1)))

    def logits(self, context: Tensor, text: list[int]) -> Tensor:
        """The logits after each token of a text that starts at the anchor."""
        ids = torch.tensor([text[:1] + [self.config.mask_token_id] * (self.block - 1)])
        x = self.target.get_input_embeddings()(ids)
        rotation = self.model.rotary_emb(x, torch.arange(context.shape[1] + self.block)[None])
        for layer in self.model.layers:
            x = x + self.attend(layer.self_attn, torch.cat([context, layer.input_layernorm(x)], 1), rotation)
            x = x + layer.mlp(layer.post_attention_layernorm(x))
        return self.target.lm_head(self.model.norm(x))[0, : len(text)] + self.w1[text] @ self.w2.T

    def attend(self, attention: Any, rows: Tensor, rotation: tuple[Tensor, Tensor]) -> Tensor:
        queries, keys, values = (
            project(rows).unflatten(-1, (-1, self.config.head_dim)).transpose(1, 2)
            for project in (attention.q_proj, attention.k_proj, attention.v_proj)
        )
        queries, keys = apply_rotary_pos_emb(attention.q_norm(queries), attention.k_norm(keys), *rotation)
        mixed = nn.functional.scaled_dot_product_attention(queries[:, :, -self.block :], keys, values, enable_gqa=True)
        return attention.o_proj(mixed.transpose(1, 2).flatten(2))


def margins(logits: Tensor, tokens: list[int]) -> Tensor:
    """How far each token's logit is above the best of the others."""
    ids = torch.tensor(tokens)[:, None]
    return logits.gather(1, ids)[:, 0] - logits[: len(ids)].scatter(1, ids, -torch.inf).amax(1)


def run(target: Any, tokens: list[int]) -> tuple[Tensor, list[Tensor]]:
    """The logits, and every layer's output. hidden_states would give the last one normed."""
    states: list[Tensor] = []
    hooks = [layer.register_forward_hook(lambda _, __, out: states.append(out)) for layer in target.model.layers]
    logits = target(torch.tensor([tokens])).logits[0]
    for hook in hooks:
        hook.remove()
    return logits, states


def expect(drafter: Drafter, prompt: list[int]) -> dict[str, list[int]] | None:
    text = drafter.target.generate(torch.tensor([prompt]), do_sample=False, max_new_tokens=MAX_TOKENS)[0].tolist()
    logits, states = run(drafter.target, text)
    at, context, counts = len(prompt), drafter.context(states), []
    closest = float(margins(logits[at - 1 :], text[at:]).min())
    while at < len(text) - 1:
        block = text[at : at + drafter.block + 1]
        ahead = margins(drafter.logits(context[:, :at], block[:-1]), block[1:])
        counts.append(int((ahead > 0).cumprod(0).sum()))
        closest = min(closest, float(ahead[: counts[-1] + 1].abs().min()))
        at += counts[-1] + 1
    if closest < NEAR_TIE:
        return None
    return {"prompt_tokens": prompt, "tokens": text[len(prompt) :], "accepted_by_round": counts[:-1]}


@torch.no_grad()
def main(folder: str, name: str = TARGET) -> None:
    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(name)  # tokenizer.json as written
    drafter = Drafter(Path(folder), transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32))
    for prompt in PROMPTS:
        chat = [{"role": "user", "content": prompt}]
        ids = tokenizer.apply_chat_template(chat, add_generation_prompt=True, enable_thinking=False)["input_ids"]
        if expected := expect(drafter, ids):
            print(json.dumps({"prompt": prompt, **expected}), flush=True)
        else:
            print(f"left out for a near tie: {prompt[:60]}", file=sys.stderr)


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    main(*sys.argv[1:])
