"""Write what transformers makes of the files beside tokenizer.json, and llama.cpp of a GGUF file's tokenizer.

Usage: python tools/reference/tokenizer_settings.py LLAMA_TOKENIZE

It needs the gguf package, and takes the small tokenizers that tokenizer.py writes.
"""

import importlib
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from transformers import PreTrainedTokenizerFast

INTERNAL = Path(__file__).resolve().parents[2] / "internal"
TOKENIZERS = INTERNAL / "tokenizer" / "testdata"
CONFIG, OLD_SPECIAL, OLD_ADDED = "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"


def listed(tokens: dict[int, dict[str, Any]], **others: Any) -> dict[str, Any]:
    return {CONFIG: {"added_tokens_decoder": tokens, **others}}


PONDER, OTHER = {"content": "<ponder>"}, {"content": "<other>"}
SETTINGS = {
    "a new token": listed({642: PONDER}),
    "a special one": listed({642: PONDER | {"special": True}}),
    "ids give the order": listed({1000: PONDER, 700: OTHER}),
    "an id that is taken": listed({5: PONDER}),
    "a word of the vocabulary": listed({642: {"content": "he", "special": True}, 643: PONDER}),
    "other options": listed({640: {"content": "<think>", "lstrip": True, "rstrip": True, "special": True}}),
    "no longer special": listed({0: {"content": "<s>", "special": False, "normalized": False}}),
    "a role makes it special": listed({642: PONDER}, eos_token="<ponder>"),
    "a role for a known token": listed({}, eos_token="<think>"),
    "only roles": listed({}, pad_token="<ponder>", eos_token="<other>", unk_token=None, add_bos_token=False),
    "a role of its own": listed({}, image_token="<other>", additional_special_tokens=["<ponder>"]),
    "an object for a role": listed({}, eos_token=PONDER | {"__type": "AddedToken", "lstrip": True}),
    "extra tokens": listed({642: OTHER}, extra_special_tokens=["<ponder>", "<other>"]),
    "extra tokens by role": listed({}, extra_special_tokens={"x_token": "<ponder>"}),
    "empty extra tokens": listed({}, extra_special_tokens={}, additional_special_tokens=["<ponder>"]),
    "older files": {CONFIG: {}, OLD_ADDED: {"<ponder>": 643, "<other>": 642}, OLD_SPECIAL: {"eos_token": OTHER}},
    "an older list": {CONFIG: {}, OLD_SPECIAL: {"additional_special_tokens": ["<other>", "<ponder>"]}},
    "older files lose": listed({}) | {OLD_ADDED: {"<ponder>": 642}, OLD_SPECIAL: {"eos_token": "<other>"}},
}
ADDED_TEXT = "<s>a<ponder>b <ponder> <think> the <other>"

PRE_TOKENIZERS = """gpt-2 phi-2 gigachat a.x-4.0 mellum olmo trillion smollm starcoder refact minerva-7b llama-bpe
llama3 llama-v3 falcon3 midm-2.0 smaug-bpe dbrx tekken qwen2 deepseek-r1-qwen megrez kormo qwen35"""
# It has no combining marks: some builds of llama.cpp cut tekken's words at them, and its tokenizer.json does not.
TEXT = "The quick camelCase'S (snake_case) naïve  1234567 3.14 2026?!\n\n\tпривет 你好//\r\n<|im_end|> x'll  "
MERGES = 200
SENTENCEPIECE_TEXTS = ["<s>[INST] Hi[/INST]", "the quick</s>the<s> the", " x\n[INST]é"]


def added_tokens_case(name: str, base: str, files: dict[str, Any]) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        shutil.copy(TOKENIZERS / base / "tokenizer.json", folder)
        for file, content in files.items():
            Path(folder, file).write_text(json.dumps(content))
        tokenizer = PreTrainedTokenizerFast.from_pretrained(folder)
    ids = tokenizer.encode(ADDED_TEXT, add_special_tokens=False)
    texts = {key: tokenizer.decode(ids, skip_special_tokens=key == "skipped") for key in ("decoded", "skipped")}
    return {"name": name, "base": base, "files": files, "text": ADDED_TEXT, "ids": ids, **texts}


def llama_tokenize(program: str, pre: str | None, text: str) -> list[int]:
    """Without pre, the tokenizer is SentencePiece."""
    gguf = importlib.import_module("gguf")
    definition = json.loads((TOKENIZERS / ("llama3" if pre else "mistral") / "tokenizer.json").read_text())
    added = {token["content"]: token for token in definition["added_tokens"]}
    ids = definition["model"]["vocab"] | {content: token["id"] for content, token in added.items()}
    tokens = sorted(ids, key=ids.__getitem__)

    def kind(token: str) -> int:
        if token in added:
            return gguf.TokenType.CONTROL if added[token]["special"] else gguf.TokenType.USER_DEFINED
        return gguf.TokenType.BYTE if token.startswith("<0x") and not pre else gguf.TokenType.NORMAL

    with tempfile.TemporaryDirectory() as folder:
        writer = gguf.GGUFWriter(Path(folder, "vocabulary.gguf"), "llama")
        writer.add_tokenizer_model("gpt2" if pre else "llama")
        writer.add_token_list([token.replace("\0", "NUL") for token in tokens])  # llama.cpp ends a token there.
        writer.add_token_types([kind(token) for token in tokens])
        writer.add_bos_token_id(ids["<s>"])
        if pre:
            writer.add_tokenizer_pre(pre)
            writer.add_token_merges([" ".join(pair) for pair in definition["model"]["merges"][:MERGES]])
        else:
            writer.add_token_scores([-float(i) for i in range(len(tokens))])
            writer.add_add_bos_token(False)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.close()
        command = [program, "-m", f"{folder}/vocabulary.gguf", "--ids", "--stdin", "--no-escape", "--log-disable"]
        return json.loads(subprocess.run(command, input=text.encode(), capture_output=True, check=True).stdout)


def line(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False) + "\n"


def main(program: str) -> None:
    cases = [added_tokens_case(name, "smollm2", files) for name, files in SETTINGS.items()]
    cases.append(added_tokens_case("normalized unless special", "llama2", SETTINGS["ids give the order"]))
    (INTERNAL / "checkpoint" / "testdata" / "added_tokens.jsonl").write_text("".join(map(line, cases)))

    groups: dict[tuple[int, ...], list[str]] = {}
    for pre in PRE_TOKENIZERS.split():
        groups.setdefault(tuple(llama_tokenize(program, pre, TEXT)), []).append(pre)
    reference = {
        "text": TEXT,
        "merges": MERGES,
        "groups": [{"names": names, "ids": ids} for ids, names in groups.items()],
        "sentencepiece": [{"text": text, "ids": llama_tokenize(program, None, text)} for text in SENTENCEPIECE_TEXTS],
    }
    (TOKENIZERS / "llamacpp.json").write_text(line(reference))


if __name__ == "__main__":
    main(sys.argv[1])
