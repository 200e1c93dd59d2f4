"""Write what transformers makes of awkward text, for internal/tokenizer's tests.

Usage: python tools/reference/tokenizer.py                   small tokenizers, into the package's testdata
       python tools/reference/tokenizer.py MODEL OUT COUNT   a real one and COUNT random texts, into OUT/NAME

SPECDEC_TOKENIZER_CASES=OUT go test ./internal/tokenizer checks the real ones.

The reference is tokenizer.json as written. AutoTokenizer of transformers 5 rebuilds some pipelines from the class's
name instead, and so loses the Digits stage that SmolLM2 was trained with.
"""

import json
import random
import shutil
import sys
import unicodedata
from collections.abc import Callable
from pathlib import Path

from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers
from transformers import PreTrainedTokenizerFast
from transformers.utils import cached_file

TESTDATA = Path(__file__).resolve().parents[2] / "internal" / "tokenizer" / "testdata"
MARK = "▁"
CONTRACTIONS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|"
SPACES = r"|\s*[\r\n]+|\s+(?!\S)|\s+"
LLAMA3 = CONTRACTIONS + r"[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*" + SPACES
QWEN3 = CONTRACTIONS + r"[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*" + SPACES
QWEN35 = CONTRACTIONS + r"[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*" + SPACES
UPPER, LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
TEKKEN = (
    rf"[^\r\n\p{{L}}\p{{N}}]?{UPPER}*{LOWER}+|[^\r\n\p{{L}}\p{{N}}]?{UPPER}+{LOWER}*"
    r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*" + SPACES
)
CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
O200K = (
    rf"[^\r\n\p{{L}}\p{{N}}]?{UPPER}*{LOWER}+{CONTRACTION}|[^\r\n\p{{L}}\p{{N}}]?{UPPER}+{LOWER}*{CONTRACTION}"
    r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*" + SPACES
)

PIECES = [
    *["the", " the", "The", "THE", " quick", "aaaa", "camelCase", "snake_case", "x", "é", "naïve", "ß", "İ", "ǅ"],
    *[
        "'s",
        "'S",
        "'ll",
        "'LL",
        "'re",
        "’s",
        "'ſ",
        "'",
        '"',
        "!",
        "?!",
        "...",
        "/",
        "//",
        "\\",
        "(",
        ")",
        "{}",
        "$",
        "-",
    ],
    *["0", "7", "42", "2026", "1234567", "3.14", " 1", "½", "²", "Ⅷ", "٣٤", "９"],
    *[" ", " ", "  ", "     ", "\t", "\n", "\n\n", "\r\n", "\r", " \n", "\v", "\f", "\x85", "\xa0", "\u2003", "\u3000"],
    *["\u2028", "\u200b", "\u180e", "\ufeff", "\ufffd", "\xad", "\x00", "\x01", "\x1b[0m", "\x1c", "\x1f", "\x7f"],
    *["你好", "世界。", "こんにちは", "한국어", "\u1112\u1161\u11ab", "привет", "مرحبا", "नमस्ते", "สวัสดี", MARK],
    *["e\u0301", "\u0301", "a\u0323\u0307", "\u0307\u0323", "\u212b", "\uf900", "\u0958", "o" + "\u0308\u0323" * 17],
    *["😀", "👩\u200d👩\u200d👧", "🇫🇷", "👍🏽", "❤\ufe0f", "𝒜", "\U0010ffff", "<0x41>", "<|", "|>", "<s", "Ġ"],
]


def random_texts(seed: int, count: int, pieces: list[str], stray: float = 0) -> list[str]:
    """Join random pieces. A share of them, stray, is any assigned character of the first two planes."""
    rng = random.Random(seed)

    def piece() -> str:
        char = chr(rng.randrange(0x20000))
        return char if rng.random() < stray and unicodedata.category(char) not in ("Cn", "Cs") else rng.choice(pieces)

    return ["".join(piece() for _ in range(rng.randint(1, 12))) for _ in range(count)]


def train(tokenizer: Tokenizer, size: int, alphabet: list[str], special: list[str]) -> Tokenizer:
    limit = len(alphabet) or 90  # leaves the rarer characters to byte fallback
    trainer = trainers.BpeTrainer(
        vocab_size=size, initial_alphabet=alphabet, limit_alphabet=limit, special_tokens=special, show_progress=False
    )
    tokenizer.train_from_iterator(random_texts(1, 3000, PIECES[:70] + PIECES), trainer)
    return tokenizer


def byte_level(pattern: str | None, *, nfc: bool = False, bos: bool = False, prefix_space: bool = False) -> Tokenizer:
    tokenizer = Tokenizer(models.BPE(ignore_merges=bos))
    first = pre_tokenizers.Split(Regex(pattern), "isolated") if pattern else pre_tokenizers.Digits(not prefix_space)
    spelling = pre_tokenizers.ByteLevel(add_prefix_space=prefix_space, use_regex=not pattern)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([first, spelling])
    tokenizer.decoder = decoders.ByteLevel()
    if nfc:
        tokenizer.normalizer = normalizers.NFC()
    train(tokenizer, 640, pre_tokenizers.ByteLevel.alphabet(), ["<s>", "<|im_start|>", "<|im_end|>"])
    tokenizer.add_tokens([AddedToken("<think>", normalized=False), AddedToken("<think>\n", normalized=False)])
    if bos:
        template = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 0)])
        tokenizer.post_processor = processors.Sequence([processors.ByteLevel(), template])
    return tokenizer


def sentencepiece(*, metaspace: bool) -> Tokenizer:
    """Llama 2's pipeline, or with metaspace Mistral's."""
    tokenizer = Tokenizer(models.BPE(unk_token="<unk>", fuse_unk=True, byte_fallback=True))
    if metaspace:
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    else:
        tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend(MARK), normalizers.Replace(" ", MARK)])
    steps = [decoders.Replace(MARK, " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    tokenizer.decoder = decoders.Sequence(steps)
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    train(tokenizer, 560, [], ["<unk>", "<s>", "</s>", "[INST]", *(f"<0x{b:02X}>" for b in range(256))])
    definition = json.loads(tokenizer.to_str())
    del definition["added_tokens"][4:]  # the bytes are ordinary tokens
    return Tokenizer.from_str(json.dumps(definition))


def gemma(cut: str) -> Tokenizer:
    """Llama 2's vocabulary in the pipeline of transformers' Gemma, which cuts after spaces that are gone by then."""
    tokenizer = sentencepiece(metaspace=False)
    tokenizer.normalizer = normalizers.Replace(" ", MARK)
    tokenizer.pre_tokenizer = pre_tokenizers.Split(cut, "merged_with_previous")
    tokenizer.decoder = decoders.Sequence([decoders.Replace(MARK, " "), decoders.ByteFallback(), decoders.Fuse()])
    return tokenizer


def unusual() -> Tokenizer:
    """The options that no supported family uses, but a fine-tune may."""
    tokenizer = Tokenizer(models.BPE(unk_token="<unk>", fuse_unk=True))
    tokenizer.normalizer = normalizers.NFC()
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    tokenizer.decoder = decoders.Metaspace()
    tokenizer.post_processor = processors.TemplateProcessing("$A </s>", special_tokens=[("</s>", 1)])
    train(tokenizer, 300, [], ["<unk>", "</s>"])
    tokenizer.add_special_tokens([AddedToken("<left>", lstrip=True), AddedToken("<right>", rstrip=True)])
    tokenizer.add_tokens([AddedToken("word", single_word=True), AddedToken("caf\u00e9", normalized=True)])
    return tokenizer


SMALL: dict[str, Callable[[], Tokenizer]] = {
    "smollm2": lambda: byte_level(None),
    "prefix-space": lambda: byte_level(None, prefix_space=True),
    "llama3": lambda: byte_level(LLAMA3, bos=True),
    "qwen3": lambda: byte_level(QWEN3, nfc=True),
    "qwen35": lambda: byte_level(QWEN35, nfc=True),
    "tekken": lambda: byte_level(TEKKEN, bos=True),
    "o200k": lambda: byte_level(O200K, bos=True),
    "gemma4": lambda: gemma(" "),
    "cut-after": lambda: gemma(MARK),
    "llama2": lambda: sentencepiece(metaspace=False),
    "mistral": lambda: sentencepiece(metaspace=True),
    "unusual": unusual,
}


def write_cases(folder: Path, count: int, stray: float) -> None:
    tokenizer = PreTrainedTokenizerFast(tokenizer_file=str(folder / "tokenizer.json"))
    added = list(tokenizer.get_added_vocab())[:20]
    texts = ["", *random_texts(2, count, PIECES + added * 2, stray)]
    rng = random.Random(3)
    cases = [{"text": text, "ids": tokenizer.encode(text)} for text in texts]
    for _ in range(count // 4):  # random ids, which need not be UTF-8
        limit = rng.choice([min(300, len(tokenizer)), len(tokenizer)])
        cases.append({"ids": [rng.randrange(limit) for _ in range(rng.randint(1, 8))]})
    with (folder / "cases.jsonl").open("w") as file:
        for case in cases:
            for key, skip in (("decoded", False), ("skipped", True)):
                case[key] = tokenizer.decode(case["ids"], skip_special_tokens=skip, clean_up_tokenization_spaces=False)
            file.write(json.dumps(case, separators=(",", ":"), ensure_ascii=False) + "\n")


def write_small(name: str) -> None:
    folder = TESTDATA / name
    folder.mkdir(parents=True, exist_ok=True)
    SMALL[name]().save(str(folder / "tokenizer.json"), pretty=False)
    write_cases(folder, 80, 0)


def write_real(model: str, out: Path, count: int) -> None:
    folder = out / Path(model).name
    folder.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(cached_file(model, "tokenizer.json"), folder / "tokenizer.json")
    write_cases(folder, count, 0.2)


if __name__ == "__main__":
    if len(sys.argv) == 4:
        write_real(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]))
    else:
        for small in SMALL:
            write_small(small)
