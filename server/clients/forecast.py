"""What the clients' tests ask. Each schema is finite, so that even a model with random weights comes to its end."""

from typing import Any, Literal

from pydantic import BaseModel

QUESTION: Any = {"role": "user", "content": "Will it rain in Oslo?"}


class Place(BaseModel):
    """Gives a city's weather."""

    city: Literal["Oslo", "Rome"]


class Forecast(BaseModel):
    """The answer."""

    rain: bool
    sky: Literal["clear", "grey"]


def weather(place: Place) -> str:
    """Run the tool."""
    return f"It will rain in {place.city}."
