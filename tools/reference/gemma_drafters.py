"""Write a small random assistant for a Gemma 4 fixture, and what transformers drafts with it.

Usage: python tools/reference/gemma_drafters.py LLAMA_CPP_CHECKOUT

drafters.py and stepwise.py take from here the layers of DeepSpec's drafters for Gemma 4.
"""

import base64
import json
import shutil
import sys
from pathlib import Path
from typing import Any

import torch
import transformers
from gguf_families import convert_exactly
from gguf_samples import FIXTURES
from torch import Tensor

from models import GEMMA, SLIDING_FULL, VOCABULARY, Config, randomise

TESTDATA = Path(__file__).resolve().parents[2] / "draft" / "assistant" / "testdata"
TARGET, LENGTH, DEPTH, ANCHORS = "gemma4", 140, 4, [1, 64, 135]


def deepspec_config(code: Any, settings: Config) -> Any:
    """A config for DeepSpec's code, which was written for an earlier transformers 5."""
    layers = settings["num_hidden_layers"]
    heads = {"global_head_dim": 16, "num_global_key_value_heads": 1}
    own: Config = {"head_dim": 8, "num_key_value_heads": 2, "attention_k_eq_v": True, "final_logit_softcapping": 5.0}
    own |= {"hidden_size_per_layer_input": 0, "tie_word_embeddings": False, "layer_types": ["full_attention"] * layers}
    common = {key: value for key, value in settings.items() if not key.startswith("rope_")}
    config = transformers.Gemma4TextConfig(**common | own | heads)
    config.update(heads | {"allow_global_per_layer_attribute_access": True})
    config._attn_implementation = "sdpa"
    rotary = code.Gemma4TextRotaryEmbedding
    code.Gemma4TextRotaryEmbedding = lambda config, layer_type: rotary(config)
    return config


def vary_scalars(model: Any) -> Any:
    for layer in model.layers:
        layer.layer_scalar.fill_(0.75)
    return model


def new_assistant() -> Any:
    text = GEMMA | {"vocab_size": VOCABULARY, "hidden_size": 16, "num_hidden_layers": 2, "layer_types": SLIDING_FULL}
    text |= {"hidden_size_per_layer_input": 0, "vocab_size_per_layer_input": 0, "num_kv_shared_layers": 2}
    config = transformers.Gemma4AssistantConfig(text_config=text, backbone_hidden_size=GEMMA["hidden_size"])
    model = transformers.Gemma4AssistantForCausalLM(config)
    randomise(model)
    return model.bfloat16()


def draft(target: Any, assistant: Any, tokens: Tensor, anchor: int) -> Tensor:
    """The logits after the anchor and after each of the text's next tokens."""
    seen = target(tokens[:, :anchor], return_shared_kv_states=True, use_cache=False)
    shared, visible = dict(seen.shared_kv_states), GEMMA["sliding_window"] - 1
    shared["sliding_attention"] = tuple(t[:, :, -visible:] for t in shared["sliding_attention"])
    state, rows = seen.last_hidden_state[:, -1:], []
    for token in tokens[0, anchor : anchor + DEPTH]:
        both = torch.cat([target.embed_tokens(token.view(1, 1)), state], -1)
        out = assistant(inputs_embeds=both, position_ids=torch.tensor([[anchor]]), shared_kv_states=shared)
        state = out.last_hidden_state
        rows.append(out.logits[0, 0])
    return torch.stack(rows)


def main() -> None:
    checkout = Path(sys.argv[1])
    sys.path[:0] = [str(checkout), str(checkout / "gguf-py")]
    torch.set_grad_enabled(False)
    torch.manual_seed(1)
    folder = TESTDATA / "assistant"
    shutil.rmtree(TESTDATA, ignore_errors=True)
    new_assistant().save_pretrained(folder)
    settings = {"dtype": torch.float32, "attn_implementation": "eager"}
    assistant = transformers.Gemma4AssistantForCausalLM.from_pretrained(folder, **settings)
    target = transformers.Gemma4ForConditionalGeneration.from_pretrained(FIXTURES / TARGET, **settings)
    tokens, blocks = torch.randint(VOCABULARY, (1, LENGTH)), []
    for anchor in ANCHORS:
        logits = draft(target.model.language_model, assistant, tokens, anchor).numpy().astype("<f4")
        blocks.append({"anchor": anchor, "logits": base64.b64encode(logits.tobytes()).decode()})
    expected = {"target": TARGET, "tokens": tokens[0].tolist(), "blocks": blocks}
    (TESTDATA / "expected.json").write_text(json.dumps(expected, separators=(",", ":")) + "\n")
    convert_exactly(folder, TESTDATA / "assistant.gguf")


if __name__ == "__main__":
    main()
