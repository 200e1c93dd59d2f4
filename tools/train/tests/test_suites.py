"""Files of prompts."""

from pathlib import Path

import pytest

from specdec_train import InputError
from specdec_train.suites import CODE, MATHS, Prompt, read_suite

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
        ("[INST] plain, text", Prompt(("[INST] plain, text",))),
    ],
)
def test_published_suites_are_recognised(tmp_path: Path, row: str, want: Prompt) -> None:
    assert read(tmp_path / "suite", row) == [want]


def test_parquet_and_its_notes_come_through(capsys: pytest.CaptureFixture[str]) -> None:
    assert read_suite(SAMPLES / "rows.parquet", "messages") == [Prompt(("Café?",), "S"), Prompt(("B",))]
    assert "left out 1 row with an empty prompt" in capsys.readouterr().err


def test_field_settles_a_doubt(tmp_path: Path) -> None:
    table = "Question,Input,Short Form\nA,B,C\n"
    with pytest.raises(InputError, match=r"s\.csv: line 2: the prompt could be question or input"):
        read(tmp_path / "s.csv", table)
    assert read(tmp_path / "s.csv", table, "short form") == [Prompt(("C",))]


def test_a_missing_command_is_named(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.delenv("SPECDEC")
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(InputError, match="install it or Go"):
        read(tmp_path / "s.txt", "A")
