"""Write small random EAGLE-3 drafters and MTP heads, and what each project's own code computes with them.

Usage: python tools/reference/stepwise.py EAGLE SPECFORGE SPECULATORS DEEPSPEC LLAMA_CPP [CASE...]

Each argument is the folder that holds a project's Python package; docs/drafters.md lists the versions used.
The targets are checkpoints that tools/reference/models.py writes.
"""

import base64
import json
import shutil
import sys
import tempfile
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import torch
import transformers
from gemma_drafters import deepspec_config, vary_scalars
from safetensors.torch import load_file, save_file
from torch import Tensor

ROOT = Path(__file__).resolve().parents[2]
FIXTURES = ROOT / "internal" / "fixture" / "testdata"
TESTDATA = ROOT / "draft" / "stepwise" / "testdata"
VOCABULARY, REDUCED, HIDDEN, LENGTH, DEPTH = 300, 40, 64, 150, 4
ANCHORS = [1, 62, 140]  # the guesses after the second cross into another page of keys

Config = dict[str, Any]

LAYERS: Config = {
    "vocab_size": VOCABULARY,
    "hidden_size": HIDDEN,
    "intermediate_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 8,
    "rms_norm_eps": 0.01,
    "rope_theta": 300.0,  # not the target's
}


@dataclass
class Text:
    """A random text, and the target's residual stream before each layer and after the last."""

    target: Any
    tokens: Tensor
    boundaries: list[Tensor]

    def taps(self, boundaries: list[int]) -> Tensor:
        return torch.cat([self.boundaries[b] for b in boundaries], -1)


@dataclass
class Drafter:
    """A checkpoint, and its logits after an anchor and after each of the text's next tokens."""

    config: Config
    tensors: dict[str, Tensor]
    logits: Callable[[int], Tensor]
    tree: Callable[[int], list[list[int]]] | None = None


def run_target(target: Any, tokens: Tensor) -> Text:
    last: list[Tensor] = []
    hook = target.model.norm.register_forward_pre_hook(lambda _, inputs: last.append(inputs[0]))
    states = target(tokens, output_hidden_states=True).hidden_states
    hook.remove()
    return Text(target, tokens, [*states[:-1], last[0]])


def randomise(model: Any, centre: float = 1) -> Any:
    """Replace the initial weights, which would hide most mistakes, with a few levels that compress well."""
    for name, parameter in model.named_parameters():
        noise = torch.randint_like(parameter, -3, 4) / 2
        if "norm" in name:
            noise = centre + noise / 4
        else:
            noise = noise * (0.5 if "lm_head" in name or parameter.ndim == 1 else parameter.shape[-1] ** -0.5)
        parameter.data = noise.bfloat16().float()
    return model.eval()


def reduce_vocabulary(size: int) -> dict[str, Tensor]:
    kept = torch.randperm(VOCABULARY)[:size].sort().values
    return {"d2t": kept - torch.arange(size), "t2d": torch.isin(torch.arange(VOCABULARY), kept)}


def without(tensors: dict[str, Tensor], *prefixes: str) -> dict[str, Tensor]:
    return {name: t for name, t in tensors.items() if not name.startswith(prefixes)}


def by_steps(text: Text, states: Tensor, step: Callable[[Tensor, Tensor, int], tuple[Tensor, Tensor]]) -> Any:
    """Drive code that keeps a cache. Its step takes states, the tokens after them and the first one's position."""

    def logits(anchor: int) -> Tensor:
        state, first, rows = states[:, :anchor], 0, []
        for end in range(anchor, anchor + DEPTH):
            state, row = step(state, text.tokens[:, first + 1 : end + 1], first)
            state, first = state[:, -1:], end
            rows.append(row[0, -1])
        return torch.stack(rows)

    return logits


def eagle_tree(model: Any, taps: Tensor, tokens: Tensor) -> list[list[int]]:
    """The path to each guess of SafeAILab's tree. The tokens end with the anchor."""
    model.reset_kv()
    model.init_tree()
    guesses, _, mask, _ = model.topK_genrate(taps, tokens, None, None)
    model.reset()
    return [guesses[0, row.bool()][1:].tolist() for row in mask[0, 0, 1:]]


def safeailab(text: Text) -> Drafter:
    code = import_module("eagle.model.cnets")
    settings = LAYERS | {"num_attention_heads": 4, "draft_vocab_size": REDUCED, "pad_token_id": 0}
    del settings["head_dim"]
    config = old_config(settings | {"hidden_act": "silu", "max_position_embeddings": 2048})
    model = randomise(code.Model(config, total_tokens=60, depth=7, top_k=10))
    model.lm_head.weight *= 2  # so that the tree is deep
    model.load_state_dict(reduce_vocabulary(REDUCED), strict=False)
    model.embed_tokens = text.target.model.embed_tokens
    taps = text.taps([2, 1, 0])  # its rule, for three layers
    cache: list[Any] = []

    def step(state: Tensor, tokens: Tensor, first: int) -> tuple[Tensor, Tensor]:
        state, cache[:] = model(state, tokens, past_key_values=cache if first else None, use_cache=True)
        return state, model.lm_head(model.norm(state))

    return Drafter(
        settings | {"architectures": ["LlamaForCausalLM"], "model_type": "llama"},
        without(model.state_dict(), "embed_tokens"),
        by_steps(text, taps, step),
        lambda anchor: eagle_tree(model, taps[:, :anchor], text.tokens[:, : anchor + 1]),
    )


def old_config(settings: Config) -> Any:
    """A config as transformers 4 had them, which SafeAILab's code expects."""
    return type("Config", (), settings | {"rope_scaling": None, "pretraining_tp": 1})


def specforge(text: Text, own: Config, boundaries: list[int]) -> Drafter:
    code = import_module("specforge.modeling.draft.llama3_eagle")
    settings = LAYERS | {"architectures": ["LlamaForCausalLMEagle3"], "draft_vocab_size": REDUCED} | own
    config = transformers.LlamaConfig(**settings)
    model = randomise(code.LlamaForCausalLMEagle3(config))
    model.load_state_dict(reduce_vocabulary(REDUCED), strict=False)
    own_embedding = "target_hidden_size" in own
    if not own_embedding:
        model.embed_tokens = text.target.model.embed_tokens

    # This is its training-time test, in which every row drafts at once.
    rows, cache = LENGTH - DEPTH, [[], []]  # type: ignore[var-annotated]
    state, steps = model.project_hidden_states(text.taps(boundaries)[:, :rows]), []
    mask = code.prepare_decoder_attention_mask(torch.ones(1, rows, dtype=torch.bool), (1, rows), state, 0)
    for depth in range(1, DEPTH + 1):
        embedded = model.embed_input_ids(text.tokens[:, depth : depth + rows])
        state = model.backbone(embedded, state, cache, mask, torch.arange(rows)[None])
        steps.append(model.compute_logits(state)[0])
    tensors = model.state_dict() if own_embedding else without(model.state_dict(), "embed_tokens")
    return Drafter(config.to_diff_dict(), tensors, lambda anchor: torch.stack(steps)[:, anchor - 1])


def speculators(text: Text, kind: str, layers: Config, own: Config) -> Drafter:
    code = import_module("speculators")
    config = transformers.AutoConfig.for_model(kind, **LAYERS | layers)
    settings = {"draft_vocab_size": REDUCED, "norm_before_residual": False, "target_layer_ids": [1, 3, 2]} | own
    model = code.Eagle3DraftModel.from_training_args(
        config,
        verifier_name_or_path=str(FIXTURES / "qwen3"),
        draft_attn_impl="sdpa",  # with "eager", its mask hides nothing from the deeper steps
        ttt_steps=DEPTH,
        **reduce_vocabulary(REDUCED) | settings,
    )
    randomise(model.float()).embed_tokens = text.target.model.embed_tokens
    model.config.speculators_config.verifier.name_or_path = "qwen3"
    steps: list[Tensor] = []
    model.lm_head.register_forward_hook(lambda _module, _inputs, logits: steps.append(logits[0]))
    tokens = text.tokens[:, 1:]
    model(text.taps(model.target_layer_ids)[:, :-1], tokens, torch.zeros_like(tokens), ttt_steps=DEPTH)
    tensors = without(model.state_dict(), "embed_tokens", "verifier_")
    return Drafter(json.loads(model.config.to_json_string()), tensors, lambda a: torch.stack(steps)[:, a - 1])


def deepspec(text: Text, gemma: bool = False) -> Drafter:
    code = import_module("deepspec.modeling.eagle3." + ("gemma4.modeling" if gemma else "qwen3"))
    own = {"target_layer_ids": [0, 1, 2, 1, 0], "num_target_layers": 3, "ttt_length": 7, "step_loss_decay": 0.8}
    settings = LAYERS | own | {"num_hidden_layers": 2}
    if gemma:
        config = deepspec_config(code, settings | {"architectures": ["Gemma4Eagle3Model"]})
        model = vary_scalars(randomise(code.Gemma4Eagle3Model(config)))
    else:
        config = transformers.Qwen3Config(**settings | {"architectures": ["Qwen3Eagle3Model"]})
        config._attn_implementation = "sdpa"
        model = randomise(code.Qwen3Eagle3Model(config))
    model.initialize_embeddings_and_head(embed_tokens=text.target.model.embed_tokens, lm_head=text.target.lm_head)
    caches: list[Any] = []

    def step(state: Tensor, tokens: Tensor, first: int) -> tuple[Tensor, Tensor]:
        if first == 0:
            caches.append(transformers.DynamicCache())
        state = model.extend_draft_cache(state, tokens, first + torch.arange(tokens.shape[1])[None], caches[-1])
        return state, model.compute_logits(state)

    taps = text.taps([layer + 1 for layer in config.target_layer_ids])
    return Drafter(
        config.to_diff_dict(), without(model.state_dict(), "embed_tokens", "lm_head"), by_steps(text, taps, step)
    )


def mtp_layer(target: Any) -> Any:
    """speculators' MTP layer, which is transformers' own layer between the head's norms."""
    classes = import_module("speculators.models.mtp.model_definitions").mtp_model_classes
    return classes[target.config.model_type].first_layer_class(target.config)


def mtp_tensors(layer: Any) -> dict[str, Tensor]:
    """Name a layer's tensors as Qwen's releases do."""
    outer = {
        "token_layernorm": "pre_fc_norm_embedding",
        "hidden_layernorm": "pre_fc_norm_hidden",
        "input_proj": "fc",
        "final_layernorm": "norm",
    }
    parts = {name: name.split(".", 1) for name in layer.state_dict()}
    return {
        f"mtp.{outer.get(parts[name][0], 'layers.0.' + parts[name][0])}.{parts[name][1]}": tensor
        for name, tensor in layer.state_dict().items()
    }


def mtp_step(target: Any, layer: Any, cache: Any, state: Tensor, tokens: Tensor, first: int) -> tuple[Tensor, Tensor]:
    positions = first + torch.arange(tokens.shape[1])[None]
    mask = torch.full((tokens.shape[1], first + tokens.shape[1]), -torch.inf).triu(first + 1)[None, None]
    rotary = target.model.rotary_emb(state, positions[None].expand(3, -1, -1))
    state = layer(state, target.model.embed_tokens(tokens), mask, positions, rotary, past_key_values=cache)
    return state, target.lm_head(state)


def mtp(text: Text) -> Drafter:
    target, caches = text.target, []
    layer = randomise(mtp_layer(target), centre=0)

    def step(state: Tensor, tokens: Tensor, first: int) -> tuple[Tensor, Tensor]:
        if first == 0:
            caches.append(transformers.DynamicCache())
        return mtp_step(target, layer, caches[-1], state, tokens, first)

    config = json.loads((Path(target.name_or_path) / "config.json").read_text()) | {"mtp_num_hidden_layers": 1}
    tensors = mtp_tensors(layer) | {"model.norm.weight": target.model.norm.weight}
    return Drafter(config, tensors, by_steps(text, target.model.norm(text.boundaries[-1]), step))


@dataclass
class Case:
    make: Callable[[Text], Drafter]
    target: str = "qwen3"
    gguf: bool = False  # also as llama.cpp converts it


WINDOW: Config = {
    "use_sliding_window": True,
    "sliding_window": 9,
    "layer_types": ["sliding_attention", "full_attention"],
}
LLAMA3: Config = {
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
NARROW: Config = {"hidden_size": 32, "target_hidden_size": HIDDEN}
CASES = {
    "safeailab": Case(safeailab),
    "specforge": Case(
        partial(specforge, own={"eagle_config": {"eagle_aux_hidden_state_layer_ids": [1, 0, 2]}}, boundaries=[2, 1, 3])
    ),
    "specforge-3.1": Case(
        partial(specforge, own=NARROW | {"fc_norm": True, "norm_output": True}, boundaries=[2, 1, 0])
    ),
    "specforge-raw": Case(partial(specforge, own={"norm_output": False}, boundaries=[2, 1, 0])),
    "speculators": Case(
        partial(
            speculators,
            kind="llama",
            layers={"rope_parameters": {"rope_type": "llama3", "rope_theta": 300.0} | LLAMA3},
            own={"norm_before_residual": True, "norm_before_fc": True},
        ),
        gguf=True,
    ),
    "speculators-3.1": Case(
        partial(
            speculators,
            kind="qwen3",
            layers=WINDOW | {"num_hidden_layers": 2, "attention_bias": True},
            own={"fc_norm": True, "norm_output": True, "target_layer_ids": [2, 1]},
        )
    ),
    "deepspec": Case(deepspec),
    "deepspec-gemma4": Case(partial(deepspec, gemma=True)),
    "mtp": Case(mtp, "qwen35", gguf=True),
    "mtp-moe": Case(mtp, "qwen35moe"),
}


def write_case(folder: Path, case: Case, text: Text, drafter: Drafter) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    stored = {
        n: (t.bfloat16() if t.is_floating_point() else t).contiguous().clone() for n, t in drafter.tensors.items()
    }
    save_file(stored, folder / "model.safetensors", {"format": "pt"})
    (folder / "config.json").write_text(json.dumps(drafter.config, indent=2, sort_keys=True) + "\n")
    blocks = []
    for anchor in ANCHORS:
        logits = base64.b64encode(drafter.logits(anchor).numpy().astype("<f4").tobytes()).decode()
        blocks.append({"anchor": anchor, "logits": logits, "tree": drafter.tree(anchor) if drafter.tree else None})
    offsets = drafter.tensors.get("d2t", torch.zeros(0, dtype=torch.long))
    expected = {"target": case.target, "tokens": text.tokens[0].tolist(), "blocks": blocks}
    expected["vocabulary"] = (offsets + torch.arange(len(offsets))).tolist()
    (folder / "expected.json").write_text(json.dumps(expected, separators=(",", ":")) + "\n")


def write_gguf(folder: Path, case: Case) -> None:
    convert, target = import_module("gguf_samples").convert, FIXTURES / case.target
    if case.make is not mtp:
        convert(folder, folder / "model.gguf", "qwen2", "--target-model-dir", str(target), "--outtype", "bf16")
        return
    with tempfile.TemporaryDirectory() as scratch:  # The converter splits the head off a whole model.
        whole = Path(shutil.copytree(target, Path(scratch) / "whole"))
        shutil.copy(folder / "config.json", whole)
        save_file(
            load_file(target / "model.safetensors") | load_file(folder / "model.safetensors"),
            whole / "model.safetensors",
        )
        convert(whole, Path(scratch) / "model.gguf", "qwen2", "--mtp", "--outtype", "bf16")
        shutil.copy(next(Path(scratch).glob("*.gguf")), folder / "model.gguf")


def main() -> None:
    if len(sys.argv) < 6:
        sys.exit(__doc__)
    sys.path[:0] = [*sys.argv[1:6], f"{sys.argv[5]}/gguf-py"]
    torch.set_grad_enabled(False)
    torch.compiler.set_stance("force_eager")
    for name in sys.argv[6:] or CASES:
        case = CASES[name]
        torch.manual_seed(zlib.crc32(name.encode()))
        load = transformers.AutoModelForCausalLM.from_pretrained
        target = load(FIXTURES / case.target, dtype=torch.float32, attn_implementation="eager")
        text = run_target(target, torch.randint(VOCABULARY, (1, LENGTH)))
        write_case(TESTDATA / name, case, text, case.make(text))
        if case.gguf:
            write_gguf(TESTDATA / name, case)
        print(name)


if __name__ == "__main__":
    main()
