"""Write what transformers renders from chat templates, for internal/chat's tests.

Usage: python tools/reference/chat.py               the templates in the package's testdata
       python tools/reference/chat.py FOLDER        any folder of .jinja files, such as real models'

Both write conversations.jsonl and cases.jsonl beside the templates.
SPECDEC_CHAT_CASES=FOLDER go test ./internal/chat checks the second.
"""

import json
import sys
from datetime import datetime
from pathlib import Path
from typing import Any
from unittest import mock

from tokenizers import Tokenizer, models
from transformers import PreTrainedTokenizerFast

TESTDATA = Path(__file__).resolve().parents[2] / "internal" / "chat" / "testdata"
AWKWARD = "\u3000\x1c \"é\" <b>&amp; 'x' \\n {{ 1 }} {% y %} 你好😀\r\n\tend\xa0\n "
TOOL = {
    "type": "function",
    "function": {
        "name": "weather",
        "description": "Gives <today's> weather & wind in °C",
        "parameters": {
            "type": "object",
            "properties": {"zone": {"type": "number", "description": "UTC", "minimum": 1.0, "maximum": 1e21}},
            "required": ["zone"],
        },
    },
}
NOW = datetime(2027, 1, 3, 0, 5, 9, 1200)  # a Sunday that belongs to the last ISO week of the year before
THOUGHT = "<think>\n 2+2 \n</think>\n\nFour."

SEARCH = {
    "type": "function",
    "function": {
        "name": "search",
        "description": "Finds text.",
        "parameters": {
            "type": "object",
            "properties": {
                "items": {"type": "array", "items": {"type": "string"}, "description": "Words"},
                "mode": {"type": "string", "enum": ["any", "all"], "default": "any", "description": "How"},
                "limit": {"anyOf": [{"type": "integer"}, {"type": "null"}], "default": None, "description": "Most"},
                "where": {"type": "object", "properties": {"deep": {"type": "boolean"}}, "description": "Place"},
            },
            "required": ["items"],
            "additionalProperties": False,
        },
        "strict": True,
    },
}
QUERY = {"items": ["é", 'a"b'], "mode": "two\nlines", "limit": None, "where": {"deep": True}, "x": 1.0, "y": False}


def say(role: str, content: str, **more: Any) -> dict[str, Any]:
    return {"role": role, "content": content, **more}


def call(key: str, name: str, arguments: dict[str, Any]) -> dict[str, Any]:
    return {"id": key * 9, "type": "function", "function": {"name": name, "arguments": arguments}}


def chat(*turns: tuple[str, str], **variables: Any) -> dict[str, Any]:
    return {"messages": [say(*turn) for turn in turns], "variables": variables}


RAIN = [
    say("user", "Rain?"),
    say("assistant", "", tool_calls=[call("a", "weather", {"zone": 2})]),
    say("tool", '{"rain": true}', tool_call_id="a" * 9, name="weather"),
]
CONVERSATIONS: list[dict[str, Any]] = [
    chat(("user", "Hi")),
    chat(("user", ""), enable_thinking=False),
    chat(("system", AWKWARD), ("user", AWKWARD), enable_thinking=True),
    chat(("user", "2+2?"), ("assistant", THOUGHT), ("user", "<tool_response>4</tool_response>")),
    chat(("system", "Be brief."), ("user", "a"), ("assistant", AWKWARD), ("user", "b"), enable_thinking=False),
    chat(("user", "2+2?"), ("assistant", THOUGHT), add_generation_prompt=False),
    chat(("user", "a"), ("user", "b"), ("system", "c")),
    {"messages": RAIN[:1], "tools": [TOOL]},
    {"messages": RAIN, "tools": [TOOL]},
    {
        "messages": [
            say("system", "Be brief."),
            say("user", "Find it.", name="ann"),
            say("assistant", "Looking.", reasoning_content="Hm.", tool_calls=[call("b", "search", QUERY)]),
            say("tool", "none", tool_call_id="b" * 9),
            say("assistant", "", tool_calls=[call("c", "search", {}), call("d", "weather", {"zone": -1.5})]),
            say("tool", "", tool_call_id="c" * 9),
            say("tool", "dry", tool_call_id="d" * 9),
        ],
        "tools": [TOOL, SEARCH],
    },
    {"messages": [*RAIN, say("assistant", "Yes.", reasoning_content="So."), say("user", "And?")], "tools": [SEARCH]},
    {"messages": [say("user", "2+2?"), say("assistant", "It is ")], "continue_final_message": True},
]


def write_lines(path: Path, lines: list[dict[str, Any]]) -> None:
    path.write_text("".join(json.dumps(line, ensure_ascii=False) + "\n" for line in lines))


def main(folder: Path) -> None:
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=Tokenizer(models.BPE()), bos_token="<s>", eos_token="</s>")
    cases = []
    for path in sorted(folder.glob("*.jinja")):
        for number, conversation in enumerate(CONVERSATIONS):
            given = dict(conversation)
            messages, variables = given.pop("messages"), given.pop("variables", {})
            settings = {"add_generation_prompt": "continue_final_message" not in given, **given, **variables}
            try:
                prompt = tokenizer.apply_chat_template(
                    messages, tokenize=False, chat_template=path.read_text(), **settings
                )
            except Exception:  # a template may raise anything; the Go side must then fail too
                prompt = None
            cases.append({"template": path.name, "case": number, "prompt": prompt})
    write_lines(folder / "conversations.jsonl", CONVERSATIONS)
    write_lines(folder / "cases.jsonl", cases)


if __name__ == "__main__":
    with mock.patch("transformers.utils.chat_template_utils.datetime", mock.Mock(now=lambda: NOW)):
        main(Path(sys.argv[1]) if len(sys.argv) > 1 else TESTDATA)
