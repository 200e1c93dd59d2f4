"""Try Anthropic's Python client on a running server. The script run starts one."""

import os
from typing import Any

import anthropic
import pytest
from forecast import QUESTION, Forecast, Place, weather

URL = os.environ["SPECDEC_URL"].removesuffix("/v1")
CLIENT = anthropic.Anthropic(base_url=URL, api_key=os.environ["SPECDEC_API_KEY"], max_retries=0)
MODEL = CLIENT.models.list().data[0].id


def send(stream: bool, **ask: Any) -> Any:
    if not stream:
        return CLIENT.messages.parse(model=MODEL, max_tokens=200, **ask)
    with CLIENT.messages.stream(model=MODEL, max_tokens=200, **ask) as events:
        return events.get_final_message()


@pytest.mark.parametrize("stream", [False, True])
def test_a_tool_loop_and_a_structured_answer(stream: bool) -> None:
    messages = [QUESTION]
    ask: dict[str, Any] = {"system": "Be brief.", "messages": messages}
    ask["tools"] = [{"name": "weather", "input_schema": Place.model_json_schema() | {"additionalProperties": False}}]
    turn = send(stream, tool_choice={"type": "tool", "name": "weather"}, **ask)
    anthropic.types.Message.model_validate(turn.to_dict())  # the client itself checks no types
    assert turn.stop_reason == "tool_use"
    assert turn.usage.input_tokens == CLIENT.messages.count_tokens(model=MODEL, **ask).input_tokens
    (call,) = turn.content
    result = {"type": "tool_result", "tool_use_id": call.id, "content": weather(Place(**call.input))}
    messages += [{"role": "assistant", "content": turn.content}, {"role": "user", "content": [result]}]
    turn = send(stream, tool_choice={"type": "none"}, output_format=Forecast, **ask)
    assert turn.stop_reason == "end_turn"
    assert isinstance(turn.parsed_output, Forecast)

    messages += [{"role": "assistant", "content": turn.content}, {"role": "user", "content": "Thanks."}]
    assert send(stream, **ask).usage.input_tokens > turn.usage.input_tokens


def test_errors() -> None:
    with pytest.raises(anthropic.BadRequestError, match="prompt is too long"):
        CLIENT.messages.create(model=MODEL, max_tokens=1, messages=[{"role": "user", "content": "a " * 500_000}])
    with pytest.raises(anthropic.AuthenticationError) as refusal:
        CLIENT.with_options(api_key="wrong").messages.create(model=MODEL, max_tokens=1, messages=[QUESTION])
    assert refusal.value.request_id
