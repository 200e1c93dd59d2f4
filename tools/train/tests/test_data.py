"""The text that the target writes, and what is kept out of it."""

import copy
import json
import random
from pathlib import Path

import pytest
import torch
from support import FIXTURES
from transformers import AutoModelForCausalLM

from specdec_train import InputError
from specdec_train import evaluate as evaluate_module
from specdec_train import target as target_module
from specdec_train.chat import ANSWER, ASK, Chat
from specdec_train.corpus import Corpus, overlapping
from specdec_train.evaluate import evaluate
from specdec_train.replay import Record, record
from specdec_train.seeds import BUILT_IN, HOLE, Seeds, split_prompts
from specdec_train.settings import Settings
from specdec_train.suites import Prompt
from specdec_train.target import Target
from specdec_train.writer import ASK_TOKENS, write


@pytest.mark.parametrize("family", ["llama3", "qwen2", "qwen3-sliding", "qwen3moe", "qwen35", "qwen35-vl"])
def test_answers_are_those_of_generate(family: str, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(target_module, "_STEP_VALUES", 512)  # The prompts take several passes.
    target = Target(str(FIXTURES / family), torch.device("cpu"), torch.float32)
    reference = AutoModelForCausalLM.from_pretrained(FIXTURES / family, dtype=torch.float32)
    texts = ["short", "a somewhat longer prompt"]
    records = record(target, target.chat.scripts([[Prompt((text,))] for text in texts], 1), 6)
    for text, got in zip(texts, records, strict=True):
        chat = [{"role": "user", "content": text}]
        prompt = target.chat.tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]
        want = reference.generate(torch.tensor([prompt]), do_sample=False, max_new_tokens=6)
        assert (got.prompt, got.prompt + got.answer) == (prompt, want[0].tolist())


def test_the_target_fills_a_hole_and_the_script_goes_on(target: Target) -> None:
    script = target.chat.scripts([[Prompt((f"Tell{HOLE}\nme",))]], 1)[0]
    before, after = script[: script.index(ASK)], script[script.index(ASK) + 1 : script.index(ANSWER)]
    torch.manual_seed(0)
    tokens, answer = write(target, [script] * 8, len(script) + ASK_TOKENS + 4, 4)
    prompts = [row[: int(answered.byte().argmax())].tolist() for row, answered in zip(tokens, answer, strict=True)]
    assert len(set(map(tuple, prompts))) > 4
    for prompt in prompts:
        assert (prompt[: len(before)], prompt[-len(after) :]) == (before, after)
        assert "\n" not in target.chat.tokenizer.decode(prompt[len(before) : -len(after)])


def test_built_in_templates_are_varied_and_leave_no_slot() -> None:
    seeds, rng = Seeds(*BUILT_IN), random.Random(0)
    prompts = [seeds.draw(rng) for _ in range(2000)]
    assert len(set(prompts)) > 1500
    texts = [text for prompt in prompts for text in (*prompt.turns, prompt.system or "")]
    assert not [text for text in texts if "<<" in text or "|" in text]
    tools = [prompt.system.split("tools>")[1][:-2] for prompt in prompts if "<tools>" in (prompt.system or "")]
    assert {len(json.loads(each)) for each in tools} == {1, 2, 3}


def test_a_template_has_a_system_message_and_turns(tmp_path: Path, target: Target) -> None:
    (tmp_path / "seeds.toml").write_text('prompt = ["Be brief.<<end of system>>Why?<<next turn>>How?"]')
    prompt = Seeds(tmp_path / "seeds.toml").draw(random.Random(0))
    assert prompt == Prompt(("Why?", "How?"), "Be brief.")
    same, other = target.chat.scripts([[prompt, prompt], [Prompt(("Who?",)), prompt]], 4)
    assert target.chat.tokenizer.decode([token for token in same if token >= 0]).count("Be brief.") == 1
    assert "user\nBe brief.\n\nWhy?" in target.chat.tokenizer.decode([token for token in other if token >= 0])


@pytest.mark.parametrize("on_system", ["{{ raise_exception('Roles must alternate') }}", "", None])
def test_a_target_without_a_system_role_is_told_in_the_first_turn(target: Target, on_system: str | None) -> None:
    """Mistral's first templates refuse the role, and the built-in prompts use it."""
    tokenizer = copy.deepcopy(target.chat.tokenizer)
    template = "{% for m in messages %}{% if m.role == 'system' %}X{% else %}[{{ m.content }}]{% endif %}{% endfor %}"
    tokenizer.chat_template = None if on_system is None else template.replace("X", on_system)
    script = Chat(tokenizer).scripts([[Prompt(("Why?",), "Be brief.")]], 1)[0]
    assert tokenizer.decode(script[: script.index(ANSWER)]).strip("[]") == "Be brief.\n\nWhy?"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('prompt = ["<<x>>"]', "needs a list called x"),
        ('prompt = ["<<prompt>>"]', "refer to itself"),
        ("[", "cannot"),
        ('prompt = ["<<prompt>><<prompt>>"]', "refer to itself"),
        ('prompt = ["<<...>><<end of system>>Hi"]', "a system message cannot"),
    ],
)
def test_bad_templates_are_refused(tmp_path: Path, text: str, message: str) -> None:
    (tmp_path / "seeds.toml").write_text(text)
    with pytest.raises(InputError, match=message):
        Seeds(tmp_path / "seeds.toml").draw(random.Random(0))


def test_held_out_and_excluded_prompts_are_not_trained_on(tmp_path: Path) -> None:
    (tmp_path / "all.txt").write_text("".join(f"prompt {n % 50}\n" for n in range(100)))
    (tmp_path / "test.txt").write_text("prompt 7\n")
    mix, held_out, _ = split_prompts(
        Settings(suite=(str(tmp_path / "all.txt"),), exclude=(str(tmp_path / "test.txt"),))
    )
    every = {Prompt((f"prompt {n}",)) for n in range(50)}
    assert len(held_out) == 5
    assert set(mix.prompts) == every - {*held_out, Prompt(("prompt 7",))}


def test_varied_prompts_are_not_the_held_out_ones(tmp_path: Path) -> None:
    (tmp_path / "all.txt").write_text("".join(f"What is {n} squared?\n" for n in range(10, 60)))
    mix, held_out, _ = split_prompts(Settings(suite=(str(tmp_path / "all.txt"),)))
    rng = random.Random(0)
    assert {mix.draw(rng, 1000) for _ in range(2000)}.isdisjoint(held_out)


def test_templates_do_not_repeat_the_held_out_prompts(tmp_path: Path) -> None:
    path, rng = tmp_path / "seeds.toml", random.Random(0)
    path.write_text('prompt = ["<<n>> and <<n>>"]\nn = ["<<a|b|c|d|e|f>>"]')
    mix, held_out, _ = split_prompts(Settings(seeds=str(path), held_out_size=4))
    assert {mix.draw(rng) for _ in range(2000)}.isdisjoint(held_out)
    with pytest.raises(InputError, match="most of its prompts are held out"):
        split_prompts(Settings(seeds=str(path)))


def test_quoting_an_excluded_prompt_is_noticed(target: Target) -> None:
    long, short = "".join(f"{n};" for n in range(40)), "7*8*9*1?"
    rows = target.chat.encode([text.ljust(120, "#") for text in (long[20:70], long[20:40], "#" + short, short[:-1])])
    tokens = torch.tensor([row[:100] for row in rows])
    assert overlapping(target, tokens, [Prompt((long,)), Prompt(("#", short))]).tolist() == [True, False, True, False]


def test_joined_conversations_open_once_and_skip_within_reach() -> None:
    tokens = torch.tensor([[1, 2, 10, 11, 12], [1, 2, 20, 21, 22]])
    part = {"tokens": tokens, "roles": (tokens > 9).byte(), "openings": torch.tensor([2, 2])}
    corpus = Corpus([part | {"sampled": torch.tensor([False, True])}], [8, 9])
    batches = [corpus.batch([0, 1], 2, 100, random.Random(seed)) for seed in range(50)]
    for batch in batches:
        assert batch.tokens.tolist() == [[1, 2, 10, 11, 12, 8, 9, 20, 21, 22]]
        assert batch.sampled.tolist() == [[False] * 5 + [True] * 5]
        assert batch.roles.equal((batch.tokens > 9).byte())
        assert batch.positions.view(2, 5).diff().eq(1).all()
    ends = [int(batch.positions.max()) for batch in batches]
    assert min(ends) == 9
    assert 50 < max(ends) < 100


def test_a_history_comes_between_the_system_message_and_the_prompt(
    target: Target, monkeypatch: pytest.MonkeyPatch
) -> None:
    asked: list[str] = []

    def answer(_: Target, scripts: list[list[int]], *__: object) -> list[Record]:
        records = [Record(script[: script.index(ANSWER)], [5]) for script in scripts]
        asked[:] = [target.chat.tokenizer.decode(each.prompt) for each in records]
        return records

    monkeypatch.setattr(evaluate_module, "record", answer)
    list(evaluate(target, [], {Path("s"): [Prompt(("Why?",), "Be brief."), Prompt(("How?",))]}, 4, 50))
    assert asked[0].startswith("<|im_start|>system\nBe brief.<|im_end|>\n<|im_start|>user\nHow?")
    assert asked[0].endswith("<|im_start|>user\nWhy?<|im_end|>\n<|im_start|>assistant\n")
    assert "brief" not in asked[1]


def test_a_prompt_is_not_its_own_history(target: Target) -> None:
    with pytest.raises(InputError, match="give at least two"):
        list(evaluate(target, [], {Path("s"): [Prompt(("Why?",))]}, 4, 50))
