"""Write small random block drafters in every dialect, and what each one's own implementation drafts with them.

Usage: python tools/reference/drafters.py ZLAB SPECFORGE SPECULATORS DEEPSPEC LLAMA_CPP [CASE...]

Each argument is the folder that holds a project's Python package; docs/drafters.md lists the versions used.
The target is the qwen3 checkpoint that tools/reference/models.py writes.
"""

import base64
import json
import shutil
import sys
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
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
TARGET = ROOT / "internal" / "fixture" / "testdata" / "qwen3"
TESTDATA = ROOT / "draft" / "dflash" / "testdata"
VOCABULARY, LENGTH, BLOCK, MASK = 300, 160, 5, 296
ANCHORS = [2, 62, 140]  # the second block straddles two pages of keys

Config = dict[str, Any]

LAYERS: Config = {
    "vocab_size": VOCABULARY,
    "hidden_size": 64,
    "intermediate_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 16,
    "rms_norm_eps": 0.01,
    "rope_parameters": {"rope_type": "default", "rope_theta": 300.0},  # not the target's
}
SLIDING: Config = {"use_sliding_window": True, "sliding_window": 12}
MIXED: Config = SLIDING | {"layer_types": ["sliding_attention", "full_attention"]}
ALL_SLIDING: Config = SLIDING | {"layer_types": ["sliding_attention"] * 2}
TAPS: Config = {"mask_token_id": MASK, "target_layer_ids": [0, 1]}
DFLASH2: Config = {"conv_kernel_size": 2, "conv_group_size": 16, "selector_rank": 8, "selector_top_k": 4}


def dspark(kind: str, with_markov: bool = True) -> Config:
    confidence = {"enable_confidence_head": True, "confidence_head_with_markov": with_markov}
    return {"markov_rank": 8, "markov_head_type": kind} | confidence


@dataclass
class Text:
    """A random text and the target's hidden_states for it."""

    target: Any
    tokens: Tensor
    states: list[Tensor]


@dataclass
class Draft:
    """A greedy chain, with each guess's logits and its chance if the guesses before it are right."""

    tokens: Tensor
    logits: Tensor
    chances: Tensor


Drafter = Callable[[int], Draft]  # from an anchor's position


def chain(logits: Tensor, confidence: Tensor | None = None) -> Draft:
    chances = logits.softmax(-1).amax(-1) if confidence is None else confidence.flatten().sigmoid()
    return Draft(logits.argmax(-1), logits, chances)


def selected(logits: Tensor, candidates: Tensor, scores: Tensor) -> Draft:
    """A selector's chain. The candidates share the probability that they had before it."""
    mass = logits.softmax(-1).gather(-1, candidates).sum(-1)
    return Draft(candidates.gather(-1, scores.argmax(-1, True))[:, 0], logits, mass * scores.softmax(-1).amax(-1))


def settle(anchor: Tensor, length: int, draft_after: Callable[[Tensor], Draft]) -> Draft:
    """Run teacher-forced training code on its own guesses until every one of them has had its say."""
    previous = anchor.repeat(length)
    for _ in range(length):
        draft = draft_after(previous)
        previous = torch.cat([anchor[None], draft.tokens[:-1]])
    return draft


def masked_block(text: Text, anchor: int) -> Tensor:
    return torch.tensor([[int(text.tokens[0, anchor])] + [MASK] * (BLOCK - 1)])


def only(anchor: int) -> Tensor:
    """A loss mask under which training code can pick only one anchor."""
    return (torch.arange(LENGTH) == anchor).float()[None]


def randomise(model: Any) -> Any:
    """Replace the initial weights, which would hide most mistakes, with ones that BF16 holds exactly."""
    for name, parameter in model.named_parameters():
        noise = torch.randn_like(parameter)
        if "norm" in name:
            noise = 1 + 0.3 * noise
        elif parameter.ndim != 2 or any(part in name for part in ("markov_w1", "codebook")):
            noise = 0.7 * noise
        else:
            noise = noise * (0.25 if "embed_tokens" in name or "lm_head" in name else parameter.shape[-1] ** -0.5)
        parameter.data = noise.bfloat16().float()
    return model.eval()


def qwen3_config(settings: Config) -> Any:
    config = transformers.Qwen3Config(**json.loads(json.dumps(LAYERS | settings)))
    config._attn_implementation = "sdpa"
    return config


def zlab(text: Text, top: Config, own: Config, window: int = 0, sink: int = 0) -> tuple[Any, Drafter]:
    code: Any = import_module("dflash.model")
    second = "selector_rank" in own
    config = qwen3_config({"num_target_layers": 3, "dflash_config": TAPS | own} | top)
    model = randomise((code.DFlash2DraftModel if second else code.DFlashDraftModel)(config))
    context, head = code.extract_context_feature(text.states, model.target_layer_ids), text.target.lm_head

    def draft(anchor: int) -> Draft:
        seen = [p for p in range(anchor) if not window or p < sink or p >= anchor - window]
        block = masked_block(text, anchor)
        hidden = model(
            target_hidden=context[:, seen],
            noise_embedding=code._raw_input_embeddings(text.target, block, own.get("input_embedding_scale", 1.0)),
            position_ids=torch.arange(anchor - len(seen), anchor + BLOCK)[None],
        )[:, 1:]
        logits = model.compute_logits(hidden, head)[0]
        if not second:
            return chain(logits)
        # The selector shows its scores only when it samples, so sampling is made greedy.
        code._sample_probs = lambda probabilities: probabilities.argmax(-1)
        tokens, candidates, probabilities = model.propose(hidden, block[:, 0], head, 1.0)
        result = selected(logits, candidates[0], probabilities[0].log())
        assert result.tokens.equal(tokens[0])
        return result

    return model, draft


def specforge(text: Text, top: Config, own: Config) -> tuple[Any, Drafter]:
    code, markov = import_module("specforge.modeling.draft.dflash"), "markov_rank" in own
    cls = import_module("specforge.modeling.draft.dspark").DSparkDraftModel if markov else code.DFlashDraftModel
    model = randomise(
        cls(qwen3_config({"num_target_layers": 3, "block_size": BLOCK, "dflash_config": TAPS | own} | top))
    )
    head, blocks = text.target.lm_head, specforge_blocks(text, model)

    def draft(anchor: int) -> Draft:
        hidden = blocks(anchor)
        if not markov:
            return chain(head(hidden)[0, 1:])

        def after(previous: Tensor) -> Draft:  # DSpark's labels start at row 0
            ids, rows = previous[None, None], hidden[None]
            logits = model.apply_logits_head(head(rows), prev_token_ids=ids, hidden_states=rows)
            return chain(logits[0, 0], model.predict_confidence(rows, prev_token_ids=ids))

        return settle(text.tokens[0, anchor], BLOCK, after)

    return model, draft


def specforge_blocks(text: Text, model: Any) -> Callable[[int], Tensor]:
    """Run SpecForge's training code on one anchor."""
    family = import_module("specforge.algorithms.common.dflash_family_model")
    head, embedding = text.target.lm_head, text.target.model.embed_tokens
    trainer = family.OnlineDFlashModel(model, head, embedding, MASK, BLOCK, attention_backend="sdpa")
    context = torch.cat([text.states[layer + 1] for layer in model.target_layer_ids], -1)

    def hidden(anchor: int) -> Tensor:
        trainer._sample_anchor_positions = lambda *_: (torch.tensor([[anchor]]), torch.tensor([[True]]))
        rows: Tensor = trainer._forward_draft_blocks(text.tokens, context, only(anchor))[2]
        return rows

    return hidden


def domino(text: Text, own: Config) -> tuple[Any, Drafter]:
    own = TAPS | {"projector_type": "domino", "emb_dim": 8, "gru_hidden_dim": 12} | own
    config = qwen3_config({"num_target_layers": 3, "block_size": BLOCK, "dflash_config": own})
    model = randomise(import_module("specforge.modeling.draft.domino").DominoDraftModel(config))
    blocks, first = specforge_blocks(text, model), 0 if model.shift_label else 1

    def draft(anchor: int) -> Draft:
        rows = blocks(anchor)[None]

        def after(previous: Tensor) -> Draft:
            embedded = text.target.model.embed_tokens(torch.cat([previous, previous[:first]]))[None, None]
            logits = model.apply_logits_head(
                text.target.lm_head(rows), prev_token_embeddings=embedded, hidden_states=rows
            )
            return chain(logits[0, 0, first:])

        return settle(text.tokens[0, anchor], BLOCK - first, after)

    return model, draft


class Bridge(torch.nn.Module):
    """DSpine's bridge, written from its formulas, since its own code runs only in BF16 under SGLang or MLX."""

    SIZE, RANK, EPSILON = 12, 8, 1e-6

    def __init__(self, layers: int, hidden: int) -> None:
        super().__init__()
        self.gate = torch.nn.Linear(self.SIZE, self.RANK)
        self.predecessor_gate = torch.nn.Linear(self.SIZE, self.RANK, bias=False)
        self.prev = torch.nn.Linear(self.SIZE, self.RANK, bias=False)
        self.out = torch.nn.Linear(self.RANK, self.SIZE, bias=False)
        self.codebook = torch.nn.Parameter(torch.empty(VOCABULARY, self.SIZE))
        self.read_weight = torch.nn.Parameter(torch.empty(self.SIZE, hidden))
        self.early_read_weights = torch.nn.Parameter(torch.empty(layers - 1, self.SIZE, hidden))
        self.feature_write_weights = torch.nn.Parameter(torch.empty(layers, hidden, self.RANK))
        for name in ("independent_write_version", "terminal_disabled_version"):
            self.register_buffer(name, torch.tensor(1))

    def write(self, layer: int, x: Tensor, known: Tensor) -> Tensor:
        """Each row hears the code of the token before it where that is known, and else the row before's own code."""
        rms = x.square().mean(-1, True).sqrt()
        read = [*self.early_read_weights, self.read_weight][layer] @ (x / (rms + self.EPSILON)).T
        codes = self.SIZE**0.5 * (read / (read.norm(dim=0) + self.EPSILON)).T
        before = torch.cat([self.SIZE**0.5 * self.codebook[known], codes[len(known) : -1]])
        message = (self.gate(codes[1:]) + self.predecessor_gate(before)).sigmoid() * self.prev(before)
        return torch.cat([x[:1], x[1:] + rms[1:] * (message @ self.feature_write_weights[layer].T)])


def dspine(text: Text) -> tuple[Any, Drafter]:
    """SpecForge's layers under a causal mask, with a Bridge after the first and the last."""
    width, layers = 4, 3
    own = TAPS | {
        "draft_block_causal": True,
        "selected_prefix_code_bridge": {"code_size": Bridge.SIZE, "rank": Bridge.RANK, "eps": Bridge.EPSILON},
        "selected_prefix_decode_mode": "serial",
        "selected_prefix_feature_layers": [1, layers],
        "selected_prefix_feature_write_mode": "independent",
        "selected_prefix_feature_writes": True,
        "selected_prefix_last_write_refine": {"kind": "exact_sender", "version": 1, "head_topk": width, "weight": 1},
        "selected_prefix_terminal": False,
    }
    config = qwen3_config(
        {"num_target_layers": 3, "num_hidden_layers": layers, "block_size": BLOCK, "dflash_config": own}
    )
    model = import_module("specforge.modeling.draft.dflash").DFlashDraftModel(config)
    bridge = model.selected_prefix_bridge = Bridge(layers, config.hidden_size)
    randomise(model)
    bridge.out.weight.zero_()
    bridge.feature_write_weights.div_(4)
    context, head = torch.cat(text.states[1:3], -1), text.target.lm_head

    def draft(anchor: int) -> Draft:
        block, last = masked_block(text, anchor), []
        hooks = [
            model.layers[0].register_forward_hook(lambda _m, _in, x: bridge.write(0, x[0], block[0, :1])[None]),
            model.layers[-1].register_forward_hook(lambda _m, _in, x: last.append(x[0])),
        ]
        model(
            target_hidden=context[:, :anchor],
            noise_embedding=text.target.model.embed_tokens(block),
            position_ids=torch.arange(anchor + BLOCK)[None],
            attention_mask=torch.ones(BLOCK, anchor + BLOCK, dtype=torch.bool).tril(anchor)[None, None],
        )
        for hook in hooks:
            hook.remove()

        def logits(known: Tensor) -> Tensor:
            rows: Tensor = head(model.norm(bridge.write(layers - 1, last[0], known)))[1:]
            return rows

        first = logits(block[0, :1])
        candidates = first.topk(width).indices
        return settle(
            block[0, 0], BLOCK - 1, lambda known: selected(first, candidates, logits(known).gather(-1, candidates))
        )

    return model, draft


def speculators_model(algorithm: str, layers: Config, own: Config) -> Any:
    code = import_module("speculators")
    cls = {"dflash": code.DFlashDraftModel, "dspark": code.DSparkDraftModel, "dflash2": code.DFlash2DraftModel}[
        algorithm
    ]
    defaults: Config = {"draft_vocab_size": VOCABULARY, "target_layer_ids": [1, 2], "mask_token_id": MASK}
    own = defaults | own
    size: int = own["draft_vocab_size"]
    maps = {}
    if size < VOCABULARY:
        kept = torch.randperm(VOCABULARY)[:size].sort().values
        maps = {"d2t": kept - torch.arange(size), "t2d": torch.isin(torch.arange(VOCABULARY), kept)}
    model = cls.from_training_args(
        qwen3_config(layers),
        verifier_name_or_path=str(TARGET),
        block_size=BLOCK,
        draft_attn_impl="eager",
        **maps,
        **own,
    )
    randomise(model.float()).lm_head.weight.fill_(torch.nan)  # which asks for the target's
    model.load_verifier_weights()
    if algorithm == "dspark":  # as if its head had been trained; the others keep the target's
        randomise(model.lm_head)
    model.config.speculators_config.verifier.name_or_path = "qwen3"
    return model


def speculators(text: Text, algorithm: str, layers: Config, own: Config) -> tuple[Any, Drafter]:
    model = speculators_model(algorithm, layers, own)
    context = torch.cat([text.states[i] for i in model.target_layer_ids], -1)

    def draft(anchor: int) -> Draft:
        documents = torch.zeros_like(text.tokens)
        inputs = (context, text.tokens, only(anchor), text.states[-1], documents)
        hidden, logits = model._backbone_forward(*inputs, max_anchors=1)[:2]
        first = 0 if model.config.sample_from_anchor else 1
        hidden, logits = hidden[:, first:], logits[0, first:]

        def after(previous: Tensor) -> Draft:
            if algorithm == "dflash2":
                return selected(logits, *model.candidate_selector.select(logits, hidden[0], previous))
            result = chain(logits)
            if algorithm == "dspark":
                bias = model.markov_head.block_bias(prev_token_ids=previous[None], hidden_states=hidden)[0]
                features = torch.cat([hidden[0], model.markov_head.prev_embeddings(previous)], -1)
                result = chain(logits + bias, model.confidence_head(features))
            if model.use_draft_vocab:
                result.tokens = result.tokens + model.d2t[result.tokens]
            return result

        return settle(text.tokens[0, anchor], BLOCK - first, after)

    return model, draft


def deepspec(text: Text, own: Config, frozen: bool = True, gemma: bool = False) -> tuple[Any, Drafter]:
    code = import_module("deepspec.modeling.dspark")
    settings = {"num_target_layers": 3, "block_size": BLOCK, "num_anchors": 1} | TAPS | own
    if gemma:
        layers = import_module("deepspec.modeling.dspark.gemma4.modeling")
        model = vary_scalars(randomise(layers.Gemma4DSparkModel(deepspec_config(layers, LAYERS | settings))))
    else:
        model = randomise(code.Qwen3DSparkModel(qwen3_config(settings)))
    if frozen:
        model.initialize_embeddings_and_head(embed_tokens=text.target.model.embed_tokens, lm_head=text.target.lm_head)
    context = code.extract_context_feature(text.states, model.target_layer_ids)

    def draft(anchor: int) -> Draft:
        block = masked_block(text, anchor)
        hidden = model._forward_backbone(
            target_hidden_states=context[:, :anchor],
            noise_embedding=model.embed_tokens(block),
            position_ids=torch.arange(anchor + BLOCK)[None],
            is_causal=False,
        )
        logits = model.compute_logits(hidden)
        tokens, logits = model.sample_draft_tokens(logits, first_prev_token_ids=block[:, 0], hidden_states=hidden)
        return chain(logits[0], model.predict_confidence_step(hidden, torch.cat([block[:, :1], tokens[:, :-1]], 1)))

    return model, draft


@dataclass
class Case:
    make: Callable[[Text], tuple[Any, Drafter]]
    options: Config = field(default_factory=dict)  # dflash.Options
    omit: tuple[str, ...] = ()  # tensors that some published files leave out
    gguf: bool = False  # also as llama.cpp converts it


SHAPED: Config = {"input_embedding_scale": 2.0, "output_multiplier": 1.5, "final_logit_softcapping": 8.0}
CASES = {
    "zlab": Case(partial(zlab, top={"block_size": BLOCK}, own={})),
    "zlab-window": Case(
        partial(zlab, top={"block_size": BLOCK, "attention_bias": True}, own={}, window=20, sink=3),
        {"Window": 20, "Sink": 3},
    ),
    "zlab-sliding": Case(partial(zlab, top=MIXED, own={"block_size": BLOCK, "target_layer_ids": [1, 0]} | SHAPED)),
    "zlab-dflash2": Case(partial(zlab, top=ALL_SLIDING | {"is_causal": False}, own={"block_size": BLOCK} | DFLASH2)),
    "specforge": Case(partial(specforge, top=ALL_SLIDING, own={}), gguf=True),
    "specforge-dspark": Case(partial(specforge, top={}, own=dspark("gated", with_markov=False))),
    "specforge-domino": Case(partial(domino, own={"pure_draft_prefix_len": 1, "shift_label": True})),
    "specforge-domino-masks": Case(partial(domino, own={})),
    "dspine": Case(dspine),
    "speculators": Case(
        partial(speculators, algorithm="dflash", layers=MIXED, own={"draft_vocab_size": 100}), omit=("lm_head.weight",)
    ),
    "speculators-dspark": Case(
        partial(speculators, algorithm="dspark", layers={}, own={"draft_vocab_size": 100} | dspark("rnn"))
    ),
    "speculators-dflash2": Case(partial(speculators, algorithm="dflash2", layers=ALL_SLIDING, own=DFLASH2)),
    "deepspec": Case(
        partial(deepspec, own={"markov_rank": 0, "enable_confidence_head": False, "target_layer_ids": [-1, 1]})
    ),
    "deepspec-dspark": Case(partial(deepspec, own=dspark("vanilla")), gguf=True),
    "deepspec-tables": Case(partial(deepspec, own=dspark("rnn", with_markov=False), frozen=False)),
    "deepspec-gemma4": Case(
        partial(deepspec, own=dspark("vanilla"), gemma=True), omit=("embed_tokens.weight", "lm_head.weight")
    ),
}


def write_expected(path: Path, text: Text, draft: Drafter, options: Config) -> None:
    blocks = []
    for anchor in ANCHORS:
        d = draft(anchor)
        logits = base64.b64encode(d.logits.numpy().astype("<f4").tobytes()).decode()
        chances = d.chances.cumprod(0).tolist()
        blocks.append({"anchor": anchor, "guesses": d.tokens.tolist(), "chances": chances, "logits": logits})
    path.write_text(json.dumps({"options": options, "tokens": text.tokens[0].tolist(), "blocks": blocks}) + "\n")


def write_checkpoint(folder: Path, model: Any, omit: tuple[str, ...]) -> None:
    model.bfloat16().save_pretrained(folder)
    for code in folder.glob("*.py"):
        code.unlink()
    tensors = {name: t for name, t in load_file(folder / "model.safetensors").items() if name not in omit}
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})


def main() -> None:
    if len(sys.argv) < 6:
        sys.exit(__doc__)
    sys.path[:0] = [*sys.argv[1:6], f"{sys.argv[5]}/gguf-py"]
    torch.set_grad_enabled(False)
    target = transformers.Qwen3ForCausalLM.from_pretrained(TARGET, dtype=torch.float32)
    for name in sys.argv[6:] or CASES:
        case = CASES[name]
        torch.manual_seed(zlib.crc32(name.encode()))
        tokens = torch.randint(VOCABULARY, (1, LENGTH))
        text = Text(target, tokens, list(target(tokens, output_hidden_states=True).hidden_states))
        model, draft = case.make(text)
        shutil.rmtree(TESTDATA / name, ignore_errors=True)
        (TESTDATA / name).mkdir(parents=True)
        write_expected(TESTDATA / name / "expected.json", text, draft, case.options)
        write_checkpoint(TESTDATA / name, model, case.omit)
        if case.gguf:
            convert = import_module("gguf_samples").convert
            convert(TESTDATA / name, TESTDATA / name / "model.gguf", "qwen2", "--target-model-dir", str(TARGET))
        print(name)


if __name__ == "__main__":
    main()
