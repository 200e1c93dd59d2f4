"""Prompt suites. Plain files are read here, so that training needs no Go, and all others by `specdec prompts`."""

import csv
import json
import os
import re
import shutil
import subprocess
import sys
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from . import InputError
from .rows import UnusualError, normalize, read_rows

_CHECKOUT = Path(__file__).resolve().parents[3]
_CONVERSATION_FIELDS = ("turns", "messages", "conversations", "conversation")
_PROMPT_FIELDS = ("prompt", "question", "problem", "instruction", "query", "text", "input", "content")
_SYSTEM_FIELDS = ("system", "system_prompt", "system_message")
_PART_FIELDS = ("context", "input", "instruction", "passage", "article", "document", "choices", "options", "history")
_NO_PROMPT = "(^|_)id$|^(answer|response|completion|output|solution|reference)$"
_ROLES = {"user": "user", "human": "user", "system": "system", "developer": "system"}
_ANSWERING_ROLES = ("assistant", "gpt", "chatgpt", "bing", "bard", "model", "tool", "function", "observation")
# JSON can hold half a surrogate pair, which tokenizers refuse. The other two are the marks in our scripts.
_NOT_TEXT = re.compile("[\ud800-\udfff\ufdd0\ufdd1]")
# The DFlash benchmark's wrappers.
BARE = ("", "")
MATHS = ("", "\nPlease reason step by step, and put your final answer within \\boxed{}.")
CODE = ("Write a solution to the following problem and make sure that it passes the tests:\n```python\n", "\n```")


@dataclass(frozen=True)
class Prompt:
    """The user's side of a conversation. Stored answers are dropped, since the target writes its own."""

    turns: tuple[str, ...]
    system: str | None = None
    wrapper: tuple[str, str] = BARE

    def wrapped(self) -> list[str]:
        return [self.wrapper[0] + turn + self.wrapper[1] for turn in self.turns]


def read_suite(path: Path, field: str | None = None) -> list[Prompt]:
    """Reads any file that `specdec eval` reads, and says what it assumed or left out."""
    try:
        return read_plain(path, field)
    except (UnusualError, ValueError, RecursionError, EOFError, csv.Error, zlib.error) as reason:
        if command := _specdec():
            return read_with(command, path, field)
        raise InputError(
            f"{path} can only be read by the specdec command ({reason}). Install that or Go, give its path in SPECDEC, "
            f"or train on what this writes on another machine: specdec prompts --suite {path.name} > prompts.jsonl"
        ) from None
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror or error}") from None


def _specdec() -> list[str] | None:
    """The checkout's own command comes before an installed one, which may be older."""
    if named := os.environ.get("SPECDEC"):
        return [named]
    if (go := shutil.which("go")) and (_CHECKOUT / "cmd" / "specdec").is_dir():
        return [go, "run", "-C", str(_CHECKOUT), "./cmd/specdec"]
    return [installed] if (installed := shutil.which("specdec")) else None


def read_with(specdec: list[str], path: Path, field: str | None) -> list[Prompt]:
    command = [*specdec, "prompts", f"--suite={path.absolute()}", *([f"--field={field}"] if field else [])]
    done = subprocess.run(command, capture_output=True, check=False)
    messages = done.stderr.decode(errors="replace")
    if done.returncode:
        raise InputError(messages.strip().removeprefix("specdec: ").removesuffix("\nexit status 1"))
    sys.stderr.write(messages)
    return [_listed(json.loads(line)) for line in done.stdout.splitlines()]


def read_plain(path: Path, field: str | None) -> list[Prompt]:
    field, notes = normalize(field) if field else None, set[str]()
    rows = read_rows(path, [field] if field else _CONVERSATION_FIELDS + _PROMPT_FIELDS)
    found = [_prompt(row, field, len(rows) == 1, notes) for row in rows]
    if not (prompts := [prompt for prompt in found if prompt.turns and prompt.turns[0].strip()]):
        raise UnusualError("it seems to hold no prompts")
    if len(prompts) < len(found):
        notes.add(f"{len(found) - len(prompts)} of its rows have no prompt, and were left out")
    sys.stderr.writelines(f"{path.name}: {note}\n" for note in sorted(notes))
    return prompts


def _listed(row: dict[str, Any]) -> Prompt:
    """A line of `specdec prompts`."""
    before, _, after = _text(row.get("wrapper", "")).partition("{prompt}")
    return Prompt(*_conversation(row.get("history", []) + row["turns"]), (before, after))


def _prompt(row: Any, named: str | None, only_row: bool, notes: set[str]) -> Prompt:
    if not isinstance(row, dict):
        return Prompt(*_conversation(row))
    row = {normalize(name): value for name, value in row.items() if value is not None}
    if row.keys() >= {"suite", "id", "turns"} and row.keys() & {"history", "wrapper"} and named in (None, "turns"):
        return _listed(row)
    published, wrapper = _published(row)
    field = named or published or _only_candidate(row)
    value = row.get(field)
    by_columns = isinstance(row.get("id"), list) or (only_row and field not in _CONVERSATION_FIELDS)
    if by_columns and not isinstance(value, str):
        raise UnusualError("it may have its rows by columns")
    if field in _CONVERSATION_FIELDS and isinstance(value, str) and value.lstrip().startswith("["):
        value = json.loads(value)
    filled = {name for name, each in row.items() if isinstance(each, str) and each.strip()}
    parts = [field, "input", "context"] if field == "instruction" else ["context", field]
    parts = [name for name in parts if name in filled]
    if named or published or field in _CONVERSATION_FIELDS or field not in parts:
        parts = [field]
    if len(parts) > 1:
        value = "\n\n".join(row[name] for name in parts)
        notes.add(f"a prompt is its {' and then its '.join(parts)}; --field {field} takes that alone")
    turns, system = _conversation(value)
    if not named and system is None and (name := next(filter(filled.__contains__, _SYSTEM_FIELDS), None)):
        system, parts = _text(row[name]), [*parts, name]
        notes.add(f"a row's {name} is its system message; --field {field} leaves it out")
    unused = (name for name in _PART_FIELDS + _SYSTEM_FIELDS if row.get(name) and name not in parts)
    notes.update(f"the field {name} was left out" for name in unused)
    return Prompt(turns, system, wrapper if field == published else BARE)


def _published(row: dict[str, Any]) -> tuple[str | None, tuple[str, str]]:
    """The prompt's field and wrapper, for GSM8K, HumanEval, MATH-500 and MBPP."""
    names = row.keys()
    if "question" in row and "####" in str(row.get("answer")):
        return "question", MATHS
    if names >= {"prompt", "entry_point"}:
        return "prompt", CODE
    if names >= {"problem", "solution"} or names >= {"problem", "answer", "unique_id"}:
        return "problem", MATHS
    return next((name for name in ("prompt", "text") if names >= {name, "test_list"}), None), BARE


def _only_candidate(row: dict[str, Any]) -> str:
    found = [name for name in _CONVERSATION_FIELDS if name in row] or [name for name in _PROMPT_FIELDS if name in row]
    if not found and len(row) == 1 and not re.search(_NO_PROMPT, name := next(iter(row))):
        return name
    if found == ["instruction", "input"]:
        return "instruction"
    if len(found) != 1 or (found[0] in ("text", "content") and row.keys() & {"role", "from"}):
        raise UnusualError(f"the prompt's field is in doubt among {', '.join(row)}, and --field may settle that")
    return found[0]


def _conversation(value: Any) -> tuple[tuple[str, ...], str | None]:
    """The user's turns, and the system message."""
    said: dict[str, list[str]] = {"user": [], "system": []}
    for item in value if isinstance(value, list) else [value]:
        message = item if isinstance(item, dict) else {"role": "user", "content": item}
        role = str(message.get("role", message.get("from"))).strip().lower()
        if role in _ROLES:
            said[_ROLES[role]].append(_text(message.get("content", message.get("value"))))
        elif role not in _ANSWERING_ROLES:
            raise UnusualError(f"a message has the role {role[:40]}")
    return tuple(said["user"]), next(reversed(said["system"]), None)


def _text(value: Any) -> str:
    if isinstance(value, list) and value and all(isinstance(part, dict) and "text" in part for part in value):
        return "".join(_text(part["text"]) for part in value)
    if not isinstance(value, str):
        raise UnusualError(f"{json.dumps(value)[:40]} stands where text was expected")
    return _NOT_TEXT.sub("\ufffd", value)
