"""What a run tells its user while it works."""

import sys
from collections.abc import Callable

from .team import Team

_QUIET_SECONDS = 5
_USEFUL_BLOCKS = 7414 * 5120  # What the bundled drafter's last stage trained on.


class Console:
    def __init__(self, team: Team, clock: Callable[[], float]) -> None:
        self.team, self.clock, self.said = team, clock, clock()

    def say(self, message: str) -> None:
        self.said = self.clock()
        if self.team.leads:
            minutes, seconds = divmod(round(self.said), 60)
            print(f"{minutes:3}:{seconds:02}  {message}", file=sys.stderr, flush=True)

    def working(self, message: str) -> None:
        """Breaks a silence on a CPU, where every stage is slow."""
        if self.team.device.type == "cpu" and self.clock() - self.said >= _QUIET_SECONDS:
            self.say(message)

    def estimate(self, blocks: int, seconds: float) -> None:
        """Says how long useful training would take, given one step's size and time."""
        hours = _USEFUL_BLOCKS / blocks * seconds / 3600
        needed = f"{hours / 24:,.0f} days" if hours >= 48 else f"{hours:.1f} hours"
        self.say(
            f"a step of {blocks:,} blocks took {seconds:.1f} s: a useful run of {_USEFUL_BLOCKS / 1e6:.0f}M blocks "
            f"would train for about {needed} on this CPU"
        )
