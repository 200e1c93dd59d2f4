"""Try OpenAI's Python client on a running server. The script run starts one."""

import os
from typing import Any

import openai
import pytest
from forecast import QUESTION, Forecast, Place, weather

CLIENT = openai.OpenAI(base_url=os.environ["SPECDEC_URL"], api_key=os.environ["SPECDEC_API_KEY"], max_retries=0)
MODEL = CLIENT.models.list().data[0].id


def test_chat() -> None:
    ask: dict[str, Any] = {"model": MODEL, "max_tokens": 20, "seed": 1, "logprobs": True, "top_logprobs": 2}
    messages: list[Any] = [{"role": "user", "content": "Name a fox."}]
    whole = CLIENT.chat.completions.create(messages=messages, **ask)
    openai.types.chat.ChatCompletion.model_validate(whole.to_dict())  # the client itself checks no types
    chunks = list(
        CLIENT.chat.completions.create(messages=messages, stream=True, stream_options={"include_usage": True}, **ask)
    )
    for chunk in chunks:
        openai.types.chat.ChatCompletionChunk.model_validate(chunk.to_dict())
    assert whole.choices[0].message.content
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks[:-1]) == whole.choices[0].message.content
    assert chunks[-1].usage
    assert chunks[-1].usage.total_tokens == whole.usage.total_tokens

    messages += [whole.choices[0].message, {"role": "user", "content": "Another."}]
    assert CLIENT.chat.completions.create(messages=messages, **ask).usage.prompt_tokens > whole.usage.prompt_tokens


def test_completions() -> None:
    ask: dict[str, Any] = {"model": MODEL, "prompt": [[40, 41, 42]], "temperature": 0, "echo": True, "logprobs": 1}
    whole = CLIENT.completions.create(**ask)
    values = whole.choices[0].logprobs.token_logprobs
    assert len(values) == whole.usage.total_tokens
    assert values[0] is None
    assert all(value <= 0 for value in values[1:])
    parts = CLIENT.completions.create(stream=True, **ask)
    assert "".join(part.choices[0].text for part in parts) == whole.choices[0].text


def test_errors() -> None:
    with pytest.raises(openai.BadRequestError) as refusal:
        CLIENT.completions.create(model=MODEL, prompt="a" * 1_000_000, stream=True)
    assert refusal.value.code == "context_length_exceeded"
    with pytest.raises(openai.NotFoundError):
        CLIENT.models.retrieve("other")
    with pytest.raises(openai.AuthenticationError):
        CLIENT.with_options(api_key="wrong").models.list()
    assert CLIENT.models.retrieve(MODEL).id == MODEL


def test_a_stream_of_several_choices_adds_up() -> None:
    ask: dict[str, Any] = {"model": MODEL, "messages": [QUESTION], "max_tokens": 9, "n": 2, "logprobs": True}
    ask |= {"temperature": 1, "seed": 1}
    with CLIENT.chat.completions.stream(**ask) as stream:
        stream.until_done()
        joined = stream.current_completion_snapshot
    for got, want in zip(joined.choices, CLIENT.chat.completions.create(**ask).choices, strict=True):
        assert got.message.content == want.message.content
        assert got.logprobs.to_dict()["content"] == want.logprobs.to_dict()["content"]


def chat(stream: bool, **ask: Any) -> Any:
    if not stream:
        openai.types.chat.ChatCompletion.model_validate(
            CLIENT.chat.completions.with_raw_response.parse(model=MODEL, **ask).http_response.json()
        )
        return CLIENT.chat.completions.parse(model=MODEL, **ask).choices[0]
    with CLIENT.chat.completions.stream(model=MODEL, **ask) as events:
        for event in events:
            if event.type == "chunk":
                openai.types.chat.ChatCompletionChunk.model_validate(event.chunk.to_dict())
        return events.get_final_completion().choices[0]


@pytest.mark.parametrize("stream", [False, True])
def test_a_tool_loop_and_a_structured_answer(stream: bool) -> None:
    tools, messages = [openai.pydantic_function_tool(Place, name="weather")], [QUESTION]
    turn = chat(stream, messages=messages, tools=tools, tool_choice="required", parallel_tool_calls=False)
    assert turn.finish_reason == "tool_calls"
    (call,) = turn.message.tool_calls
    result = {"role": "tool", "tool_call_id": call.id, "content": weather(call.function.parsed_arguments)}
    messages += [turn.message, result]
    turn = chat(stream, messages=messages, tools=tools, tool_choice="none", response_format=Forecast)
    assert turn.finish_reason == "stop"
    assert isinstance(turn.message.parsed, Forecast)


def respond(stream: bool, **ask: Any) -> Any:
    if not stream:
        raw = CLIENT.responses.with_raw_response.parse(model=MODEL, **ask)
        openai.types.responses.Response.model_validate(raw.http_response.json())
        return raw.parse()
    # The helper adds members of its own to events, so the server's are checked without it.
    plain = {name: value for name, value in ask.items() if name != "text_format"}
    for event in CLIENT.responses.create(model=MODEL, stream=True, max_output_tokens=60, **plain):
        type(event).model_validate(event.to_dict())
    with CLIENT.responses.stream(model=MODEL, **ask) as events:
        return events.get_final_response()


@pytest.mark.parametrize("stream", [False, True])
def test_responses(stream: bool) -> None:
    tools = [{"type": "function", **openai.pydantic_function_tool(Place, name="weather")["function"]}]
    items = [QUESTION]
    response = respond(stream, input=items, tools=tools, tool_choice={"type": "function", "name": "weather"})
    (call,) = response.output
    result = weather(Place(**call.parsed_arguments))
    items += [call, {"type": "function_call_output", "call_id": call.call_id, "output": result}]
    final = respond(stream, input=items, tools=tools, tool_choice="none", text_format=Forecast)
    assert isinstance(final.output_parsed, Forecast)
    assert final.usage.input_tokens > response.usage.input_tokens
