"""Files of prompts."""

import gzip
import os
import subprocess
from pathlib import Path

import pytest

from specdec_train import InputError
from specdec_train.suites import CODE, MATHS, Prompt, read_plain, read_suite, read_with

SAMPLES = Path(__file__).parents[3] / "eval" / "testdata" / "suites"


def read(path: Path, data: str | bytes, field: str | None = None) -> list[Prompt]:
    path.write_bytes(data.encode() if isinstance(data, str) else data)
    return read_suite(path, field)


@pytest.mark.parametrize(
    ("row", "want"),
    [
        ('{"question":"Q","answer":"so\\n#### 4"}', Prompt(("Q",), wrapper=MATHS)),
        ('{"question":"Q","answer":"Paris"}', Prompt(("Q",))),
        ('{"problem":"P","solution":"S"}', Prompt(("P",), wrapper=MATHS)),
        ('{"prompt":"def f():","entry_point":"f"}', Prompt(("def f():",), wrapper=CODE)),
        ('{"text":"T","code":"C","test_list":[]}', Prompt(("T",))),
        ('{"question_id":81,"turns":["A","B"]}', Prompt(("A", "B"))),
        ('{"conversations":[{"from":"gpt","value":"x"},{"from":"human","value":"A"}]} {"turns":[]}', Prompt(("A",))),
        (
            '{"messages":[{"role":"system","content":"S"},{"role":"user","content":[{"text":"A"}]}]}',
            Prompt(("A",), "S"),
        ),
        ('{"messages":[{"role":" User ","content":"A"},{"role":"function","content":"x"}]}', Prompt(("A",))),
        ('["half \\ud83d"]', Prompt(("half \ufffd",))),
        ('{"instruction":"A","input":"B\\u2028C"}', Prompt(("A\n\nB\u2028C",))),
        ('{"messages":[{"role":"user","content":"A"},{"role":"user","content":"B"}]}', Prompt(("A", "B"))),
        ('{"instruction":"A","context":"B","system":"S"}', Prompt(("A\n\nB",), "S")),
        ('{"question":"A","context":"B"}', Prompt(("B\n\nA",))),
        ('{"frage":"A"}', Prompt(("A",))),
        ("[INST] plain, text", Prompt(("[INST] plain, text",))),
    ],
)
def test_published_suites_are_recognised(tmp_path: Path, row: str, want: Prompt) -> None:
    path = tmp_path / "suite"
    assert read(path, row) == read_plain(path, None) == read_with([os.environ["SPECDEC"]], path, None) == [want]
    listed = subprocess.check_output([os.environ["SPECDEC"], "prompts", "--suite", path])
    assert read(path, listed) == read_plain(path, None) == read_with([os.environ["SPECDEC"]], path, None) == [want]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("s.jsonl", '{"id":7,"Prompt":"Café, tea?"}\n\n{"prompt":""}\n{"id":8,"prompt":"B"}\n'),
        ("s.json", '[\n {"prompt": "Café, tea?"},\n {"prompt": "B"}\n]'),
        ("s.csv", 'id,Prompt\n7,"Café, tea?"\n,\n8,B\n'),
        ("s.csv", "id;prompt\n7;Café, tea?\n8;B"),
        ("s.txt", "id\tprompt\n7\tCafé, tea?\n8\tB\n"),
        ("s.txt", "Café, tea?\n\nB\n"),
    ],
)
def test_plain_files_need_no_command(tmp_path: Path, name: str, text: str) -> None:
    path, want = tmp_path / name, [Prompt(("Café, tea?",)), Prompt(("B",))]
    for data in (text.encode("utf-16"), text.replace("\n", "\r\n").encode("utf-8-sig"), gzip.compress(text.encode())):
        path.write_bytes(data)
        assert read_plain(path, None) == want
    assert read_with([os.environ["SPECDEC"]], path, None) == want


def test_a_field_is_taken_alone(tmp_path: Path) -> None:
    path = tmp_path / "s.jsonl"
    path.write_text('{"instruction":"A","context":"B","system":"S"}')
    want = [Prompt(("A",))]
    assert read_plain(path, "instruction") == read_with([os.environ["SPECDEC"]], path, "instruction") == want


def test_parquet_and_its_notes_come_through(capsys: pytest.CaptureFixture[str]) -> None:
    assert read_suite(SAMPLES / "rows.parquet", "messages") == [Prompt(("Café?",), "S"), Prompt(("B",))]
    assert "left out 1 row with an empty prompt" in capsys.readouterr().err


def test_field_settles_a_doubt(tmp_path: Path) -> None:
    table = "Question,Input,Short Form\nA,B,C\n"
    with pytest.raises(InputError, match=r"s\.csv: line 2: the prompt could be question or input"):
        read(tmp_path / "s.csv", table)
    assert read(tmp_path / "s.csv", table, "short form") == [Prompt(("C",))]


@pytest.mark.parametrize(
    ("name", "text", "want"),
    [
        ("s.csv", "Question\nid,question\n1,A\n", [("A",)]),
        ("s.csv", "Eval set: id, prompt, answer\nid,prompt,answer\n1,A,x\n", [("A",)]),
        ("s.csv", "id,prompt\n1,\"['A', 'B']\"\n", [("A", "B")]),
        ("s.json", '{"id":[1,2],"question":["A","B"]}', [("A",), ("B",)]),
        ("s.json", '{"data":["A","B"]}', [("A",), ("B",)]),
        ("s.json", '[{"role":"user","content":"A"},{"role":"assistant","content":"x"}]', [("A",)]),
        ("s.txt", "id,prompt\n1,A\n", [("A",)]),
        ("s.txt", "A\nB\nQuestion\tAnswer\nD\n", [("A",), ("B",), ("Question\tAnswer",), ("D",)]),
    ],
)
def test_other_files_need_the_command(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch, name: str, text: str, want: list[tuple[str, ...]]
) -> None:
    assert [prompt.turns for prompt in read(tmp_path / name, text)] == want
    monkeypatch.delenv("SPECDEC")
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(InputError, match=f"on another machine: specdec prompts --suite {name}"):
        read_suite(tmp_path / name)
