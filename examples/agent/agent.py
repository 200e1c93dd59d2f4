"""Run a small agent against servers, check that all give the same conversation, and compare their times.

Usage: python examples/agent/agent.py http://127.0.0.1:8081/v1 [http://127.0.0.1:8082/v1 ...]

Start the first server with --draft none --block 1, and the ratios are speed-ups over plain decoding. Use new servers,
whose prefix caches are empty. It needs the package openai.
"""

import json
import re
import sys
import urllib.request
from typing import Any, Literal

import openai
from pydantic import BaseModel


class GetOrder(BaseModel):
    """Look up an order by its id."""

    order_id: str


class SendEmail(BaseModel):
    """Send an email."""

    to: str
    subject: str
    body: str


class Ticket(BaseModel):
    """The record of a conversation."""

    order_id: str
    customer_email: str
    item: str
    status: Literal["shipped", "delayed", "cancelled"]
    email_sent: bool


TOOLS = [
    openai.pydantic_function_tool(GetOrder, name="get_order"),
    openai.pydantic_function_tool(SendEmail, name="send_email"),
]
ORDERS = {"A-1042": {"item": "oak desk lamp", "status": "delayed", "arrives": "March 14", "email": "kim@example.com"}}
REQUESTS = ["Where is order A-1042?", "Send an email to kim@example.com to apologise for the delay of that order."]
MOST_STEPS = 4  # for each request


def run_tool(arguments: object) -> str:
    if isinstance(arguments, GetOrder):
        return json.dumps(ORDERS.get(arguments.order_id, {"error": "no such order"}))
    return json.dumps({"sent": True})


def converse(url: str) -> list[str]:
    """Return all that the model said."""
    client = openai.OpenAI(base_url=url, api_key="unused", timeout=3600)
    ask: dict[str, Any] = {"model": client.models.list().data[0].id, "temperature": 0, "max_tokens": 300}
    messages: list[Any] = []
    said = []
    for request in REQUESTS:
        messages.append({"role": "user", "content": request})
        for _ in range(MOST_STEPS):
            message = client.chat.completions.parse(messages=messages, tools=TOOLS, **ask).choices[0].message
            messages.append(message)
            said += [message.content] if message.content else []
            if not message.tool_calls:
                break
            for call in message.tool_calls:
                said.append(call.function.name + call.function.arguments)
                result = run_tool(call.function.parsed_arguments)
                messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
    messages.append({"role": "user", "content": "Write the ticket for this conversation as JSON."})
    ticket = client.chat.completions.parse(messages=messages, response_format=Ticket, **ask)
    return [*said, str(ticket.choices[0].message.content)]


def read_metrics(url: str) -> dict[str, float]:
    with urllib.request.urlopen(url.removesuffix("/v1") + "/metrics") as page:
        lines = re.findall(r"^([\w:]+)(?:\{.*\})? (\S+)$", page.read().decode(), re.MULTILINE)
    return {name: float(value) for name, value in lines}


FIGURES = {
    "tokens": "vllm:generation_tokens_total",
    "accepted guesses": "vllm:spec_decode_num_accepted_tokens_total",
    "seconds of decoding": "vllm:request_decode_time_seconds_sum",
    "seconds in all": "vllm:e2e_request_latency_seconds_sum",
    "CPU seconds": "process_cpu_seconds_total",
}


def main(urls: list[str]) -> None:
    runs = []
    for url in urls:
        before, said, after = read_metrics(url), converse(url), read_metrics(url)
        figures = {label: after[name] - before[name] for label, name in FIGURES.items()}
        runs.append((said, figures))
        if len(runs) == 1:
            print(*said, sep="\n", end="\n\n")
        elif said != runs[0][0]:
            sys.exit(f"{url} gave another conversation: {said}")
        print(url)
        for label, value in figures.items():
            ratio = f" ({runs[0][1][label] / value:.2f}x)" if "seconds" in label and value else ""
            print(f"  {value:.4g} {label}{ratio}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:] or sys.exit(__doc__))
