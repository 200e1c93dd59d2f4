"""Write what transformers renders from chat templates, for internal/chat's tests.

Usage: python tools/reference/chat.py               the templates in the package's testdata
       python tools/reference/chat.py FOLDER        any folder of .jinja files, such as real models'

Both write cases.jsonl beside the templates. SPECDEC_CHAT_CASES=FOLDER go test ./internal/chat checks the second.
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

CONVERSATIONS: list[tuple[list[tuple[str, str]], dict[str, Any]]] = [
    ([("user", "Hi")], {}),
    ([("user", "")], {"enable_thinking": False}),
    ([("system", AWKWARD), ("user", AWKWARD)], {"enable_thinking": True}),
    ([("user", "2+2?"), ("assistant", THOUGHT), ("user", "<tool_response>4</tool_response>")], {}),
    ([("system", "Be brief."), ("user", "a"), ("assistant", AWKWARD), ("user", "b")], {"enable_thinking": False}),
    ([("user", "2+2?"), ("assistant", THOUGHT)], {"add_generation_prompt": False}),
    ([("user", "a"), ("user", "b"), ("system", "c")], {}),
    ([("user", "Rain?")], {"tools": [TOOL]}),
]


def main(folder: Path) -> None:
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=Tokenizer(models.BPE()), bos_token="<s>", eos_token="</s>")
    with (folder / "cases.jsonl").open("w") as file:
        for path in sorted(folder.glob("*.jinja")):
            for turns, variables in CONVERSATIONS:
                messages = [{"role": role, "content": content} for role, content in turns]
                settings = {"add_generation_prompt": True, "chat_template": path.read_text(), **variables}
                try:
                    prompt = tokenizer.apply_chat_template(messages, tokenize=False, **settings)
                except Exception:  # a template may raise anything; the Go side must then fail too
                    prompt = None
                case = {"template": path.name, "messages": messages, "variables": variables, "prompt": prompt}
                file.write(json.dumps(case, ensure_ascii=False) + "\n")


if __name__ == "__main__":
    with mock.patch("transformers.utils.chat_template_utils.datetime", mock.Mock(now=lambda: NOW)):
        main(Path(sys.argv[1]) if len(sys.argv) > 1 else TESTDATA)
