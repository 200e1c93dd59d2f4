"""Try LangChain on a running server, over each protocol. The script run starts one."""

import functools
import operator
import os
from typing import Any

import openai
import pytest
from forecast import QUESTION, Forecast, Place, weather
from langchain_anthropic import ChatAnthropic
from langchain_core.messages import ToolMessage
from langchain_openai import ChatOpenAI

URL, KEY = os.environ["SPECDEC_URL"], os.environ["SPECDEC_API_KEY"]
SETTINGS: dict[str, Any] = {"api_key": KEY, "max_tokens": 200, "max_retries": 0}
SETTINGS["model"] = openai.OpenAI(base_url=URL, api_key=KEY).models.list().data[0].id
MODELS = {
    "chat": ChatOpenAI(base_url=URL, **SETTINGS),
    "responses": ChatOpenAI(base_url=URL, use_responses_api=True, **SETTINGS),
    "messages": ChatAnthropic(base_url=URL.removesuffix("/v1"), **SETTINGS),
}


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("protocol", MODELS)
def test_a_tool_loop_and_a_structured_answer(protocol: str, stream: bool) -> None:
    model, messages = MODELS[protocol], [QUESTION]
    calling = model.bind_tools([Place], tool_choice="Place", strict=True)
    turn = functools.reduce(operator.add, calling.stream(messages)) if stream else calling.invoke(messages)
    (call,) = turn.tool_calls
    messages += [turn, ToolMessage(weather(Place(**call["args"])), tool_call_id=call["id"])]
    for method in ["json_schema", "function_calling"]:
        structured = model.with_structured_output(Forecast, method=method)
        answer = list(structured.stream(messages))[-1] if stream else structured.invoke(messages)
        assert isinstance(answer, Forecast)
