"""A training run: write conversations, compare recipes, train, and describe the result."""

import copy
import json
import math
import sys
from collections.abc import Iterator
from dataclasses import astuple
from pathlib import Path

import torch

from . import InputError
from .card import has_card, write_card
from .checkpoint import load_drafter, save_drafter, starting_drafter
from .console import Console
from .corpus import Corpus, write_part
from .drafter import Drafter
from .formats import read_shape
from .learner import Learner, schedule
from .replay import Acceptance, Record, record, replay
from .seeds import split_prompts
from .settings import ANCHORS, CPU_ANCHORS, Recipe, Settings
from .store import Store, stored_templates
from .suites import Prompt
from .target import Target
from .team import Team
from .writer import Enough

_WRITING_SHARE = 0.3
_HELD_OUT_SHARE = 0.05  # Of a CPU's time for answering the held-out prompts, and as much for measuring on them.
_FEWEST_TOKENS = 8  # Writing is not cut short until the mean answer has this many.
_TRIAL_RATE = 0.4  # Of the peak: a short run has no time to recover from the full rate.


def _sizes(tensors: dict[str, torch.Tensor]) -> dict[str, torch.Size]:
    return {name: tensor.shape for name, tensor in tensors.items()}


class Run:
    def __init__(self, settings: Settings, recipe: Recipe, team: Team) -> None:
        if settings.batches and settings.batches % team.size:
            raise InputError(f"--batches must be a multiple of the number of processes, {team.size}")
        self.settings, self.recipe, self.team = settings, recipe, team
        templates = stored_templates(settings.out, team)
        self.mix, held_out, self.excluded = split_prompts(settings, templates)
        self.on_cpu = team.device.type == "cpu"
        if self.on_cpu and team.leads:
            print(f"loading {settings.model} on the CPU", file=sys.stderr, flush=True)
        dtype = torch.bfloat16 if team.device.type == "cuda" else torch.float32
        self.target = target = Target(settings.model, team.device, dtype, settings.thinking)
        if settings.length > target.config.max_position_embeddings:
            raise InputError(f"--length must be at most the target's {target.config.max_position_embeddings} positions")
        torch.manual_seed(settings.seed)
        self.drafter = starting_drafter(settings, target)
        inputs = (self.mix.prompts, self.mix.seeds.lists, held_out, self.excluded)
        self.store = Store(settings, recipe, templates, inputs, target.fingerprint(), team)
        self.progress = self.store.progress
        self.console = Console(team, self.store.elapsed)
        self._keep_stored_shape()
        self._check_shape()
        team.copy_first(self.drafter.state_dict().values())  # Machines may differ over a new DSpark's eigenvectors.
        if settings.seeds and not self.mix.seed_share:
            self.console.say("--seeds is not used: beside --suite, it needs --seed-share")
        self._drop_long_prompts()
        self.records = self._held_out_records(held_out)

    def __call__(self) -> None:
        settings, progress = self.settings, self.progress
        if progress.before is None:
            progress.before = self._measure(self.drafter).length
        self.console.say(f"held-out acceptance at the start: {progress.before:.3f}, on {len(self.records)} prompts")
        corpus = self._corpus()
        self.target.compile_layers()
        learner = Learner(self.drafter, self.target, corpus, settings, self.team, self._batches(), self._anchors())
        if self.store.learner_state:
            learner.restore(self.store.learner_state)
            self.console.say(f"resuming after step {progress.step}")
        else:
            learner.scale_features(keep_function=settings.init is not None)
        recipe = self._best_recipe(learner)
        self._train(learner, recipe)
        if self.team.leads:
            self._finish(learner, recipe)

    def _finish(self, learner: Learner, recipe: Recipe) -> None:
        out = self.settings.out
        if not Path(out, "model.safetensors").exists():
            save_drafter(self.drafter, self.target, Path(out))
        if has_card(Path(out), self.progress.step):
            self.console.say(f"{out} is finished: raise --minutes or --steps to train on")
            return
        stored = load_drafter(out, self.target)  # Rounded to BF16, as users will run it.
        result = Acceptance.of(list(self._replay(stored, self.records)))
        write_card(learner, self.recipe, recipe, self.progress, result, len(self.records))
        self.console.say(f"wrote {out}: held-out acceptance {result.length:.3f}")

    def _keep_stored_shape(self) -> None:
        """The folder of --init may hold another drafter by now, as the bundled one's does after an upgrade."""
        state, config = self.store.learner_state, Path(self.settings.out, "config.json")
        if not state or _sizes(state[0]) == _sizes(self.drafter.state_dict()):
            return
        if not self.team.agree(config.exists()):
            raise InputError(f"{self.settings.init} has changed since the run began, and {config} is missing")
        shape = read_shape(self.team.agree(json.loads(config.read_bytes()) if self.team.leads else {}), self.target)
        tables = self.drafter.tables if self.drafter.adapted else self.target.tables
        self.drafter = Drafter(shape, tables, self.drafter.adapted).to(self.team.device)

    def _check_shape(self) -> None:
        settings, shape = self.settings, self.drafter.shape
        for flag, given, has in (
            ("--layers", settings.layers, len(shape.windows)),
            ("--block", settings.block, shape.guesses + 1),
            ("--kind", settings.kind, shape.kind),
            ("--rank", settings.rank, shape.rank),
        ):
            if given not in (None, has):
                conflict = f"{flag} {given} cannot change the drafter of --init, which has {has}"
                if not self.progress.parts:
                    raise InputError(f"{conflict}: leave out one of the two flags")
                self.console.say(conflict)  # The command that began a stored run must still resume it.

    def _drop_long_prompts(self) -> None:
        length, prompts = self.settings.length, self.mix.prompts
        suspects = [prompt for prompt in prompts if len(prompt.turns[0].encode()) >= length]
        encoded = self.target.chat.encode([prompt.turns[0] for prompt in suspects])
        long = {prompt for prompt, ids in zip(suspects, encoded, strict=True) if len(ids) >= length}
        self.mix.prompts = [prompt for prompt in prompts if prompt not in long]
        if long and not self.mix.prompts:
            raise InputError("every prompt is longer than a conversation: raise --length")
        if long:
            self.console.say(f"left out {len(long):,} of {len(prompts):,} prompts as longer than --length")

    def _held_out_records(self, prompts: list[Prompt]) -> list[Record]:
        saved = self.store.load("held-out")
        if saved is None:
            scripts = self.target.chat.scripts([[prompt] for prompt in prompts], 1)
            scripts = [script for script in scripts if len(script) < self.settings.length]
            if not scripts:
                raise InputError("every held-out prompt is longer than a conversation: raise --length")
            records = []
            if self.team.leads:
                share = self.settings.sampling  # The sampled ones are spread out, since a CPU may keep only the first.
                heat = [float(int((n + 1) * share) - int(n * share)) for n in range(len(scripts))]
                records = (
                    self._records_in_time(scripts, heat)
                    if self.on_cpu
                    else record(self.target, scripts, self.settings.max_tokens, heat)
                )
            saved, self.progress.before = self.team.agree(([astuple(each) for each in records], self.progress.before))
            self.store.save("held-out", saved)
        elif not self.progress.step:
            self.progress.before = None  # The folder of --init may hold another drafter by now.
        return [Record(*each) for each in saved]

    def _records_in_time(self, scripts: list[list[int]], heat: list[float]) -> list[Record]:
        """The held-out answers that a CPU has time to write and to measure on, which it does once here."""
        allowed, rows = _HELD_OUT_SHARE * 60 * self.settings.minutes, self.target.rows_that_fit(self.settings.length)
        deadline, records = self.store.elapsed() + allowed, []
        enough = self._until(deadline, "answering held-out prompts")
        for first in range(0, len(scripts), rows):
            some = slice(first, first + rows)
            written = record(self.target, scripts[some], self.settings.max_tokens, heat[some], enough)
            records += [each for each in written if each.answer]
            if late := self.store.elapsed() >= deadline:
                break
        deadline, counts = self.store.elapsed() + allowed, []
        for rounds in self._replay(self.drafter, records):
            counts.append(rounds)
            if self.store.elapsed() >= deadline and any(counts):
                break
        self.progress.before, records = Acceptance.of(counts).length, records[: len(counts)]
        if late or len(records) < len(scripts):
            tokens = sum(len(each.answer) for each in records)
            kept = f"{tokens:,} tokens of {len(records)} of {len(scripts)} held-out prompts"
            self.console.say(f"to keep to --minutes, measuring on {kept}")
        return records

    def _until(self, deadline: float, doing: str) -> Enough:
        """Shows how writing goes, and cuts it short at the deadline."""

        def enough(answer: torch.Tensor) -> bool:
            self.console.working(f"{doing}: {len(answer)} at token {answer.shape[1]}")
            return self.store.elapsed() >= deadline and int(answer.sum()) >= _FEWEST_TOKENS * len(answer)

        return enough

    def _replay(self, drafter: Drafter, records: list[Record]) -> Iterator[list[int]]:
        size = 1 if self.on_cpu else max(1, len(records))
        for first in range(0, len(records), size):
            self.console.working(f"measuring on held-out prompt {first + 1}")
            yield from replay(self.target, drafter, records[first : first + size])

    def _measure(self, drafter: Drafter) -> Acceptance:
        share = self.records[self.team.rank :: self.team.size]
        counts = self.team.gather(list(self._replay(drafter, share)))
        self.store.seconds()
        return Acceptance.of([rounds for each in counts for rounds in each])

    def _corpus(self) -> Corpus:
        settings, progress, store = self.settings, self.progress, self.store
        parts = [store.load(f"conversations-{index}") for index in range(progress.parts)]
        if None in parts:
            lost = store.folder / f"conversations-{parts.index(None)}.pt"
            raise InputError(f"{lost} is missing: put it back, or choose another --out to start again")
        deadline = _WRITING_SHARE * 60 * settings.minutes
        while progress.writing_seconds is None:
            began, cut = store.seconds(), math.inf if parts or settings.conversations else deadline
            enough = self._until(cut, "writing conversations") if self.on_cpu else None
            mine = write_part(self.target, self.mix, self.excluded, settings, len(parts) + self.team.rank, enough)
            for part in self.team.gather(mine):
                if not len(part["tokens"]) and not parts:
                    hint = ", unless the conversations all quote a prompt of --exclude" if self.excluded else ""
                    raise InputError(f"no answer was left to train on: raise --length{hint}")
                if sum(len(each["tokens"]) for each in parts) < (settings.conversations or math.inf):
                    store.save(f"conversations-{len(parts)}", part)
                    parts.append(part)
            progress.parts, written = len(parts), sum(len(part["tokens"]) for part in parts)
            now = store.seconds()
            out_of_time = now + (now - began if self.on_cpu else 0) >= deadline  # A CPU begins only what it can finish.
            if written >= settings.conversations if settings.conversations else out_of_time:
                progress.writing_seconds = progress.seconds
            store.commit()
            self.console.say(f"{written:,} conversations written")
        torch.cuda.empty_cache()
        return Corpus(parts, self.target.chat.encode([self.target.chat.to_user])[0])

    def _batches(self) -> int:
        """The batches in a step. They stay as training began, because they also set its place in the conversations."""
        progress, wanted = self.progress, self.settings.batches or self.team.size
        if not progress.step:
            progress.batches = wanted
        elif progress.batches is None:
            progress.batches = wanted
            if not self.settings.batches:
                self.console.say(f"this run did not record its number of processes: taking it to be {wanted}")
        elif progress.batches != wanted:
            self.console.say(f"keeping --batches {progress.batches}, as when training began")
        return progress.batches

    def _anchors(self) -> int:
        if not self.progress.step:
            self.progress.cpu_anchors = self.settings.anchors or CPU_ANCHORS
        return self.settings.anchors or (self.progress.cpu_anchors if self.on_cpu else ANCHORS)

    def _best_recipe(self, learner: Learner) -> Recipe:
        """Tries each change on top of the best recipe so far, from the same weights and on the same batches."""
        trials, steps = self.progress.trials, self.settings.trial_steps

        def best() -> Recipe:
            return self.recipe.changed(max(trials, key=lambda trial: trial[1])[0]) if trials else self.recipe

        changes = [str(self.recipe), *self.settings.compare] if self.settings.compare else []
        for change in changes[len(trials) :]:
            recipe, start = best().changed(change), copy.deepcopy(learner.state())
            for step in range(steps):
                rate = _TRIAL_RATE * self.settings.rate * schedule(step, step / steps)
                learner.step(step, rate, recipe, long_share=0)  # Adapting to long chats would drown the difference.
                self.console.working(f"trial step {step + 1} of {steps}")
            trials.append((str(recipe), self._measure(learner.drafter).length))
            learner.restore(start)
            self.store.commit()
            self.console.say(f"trial {recipe}: held-out acceptance {trials[-1][1]:.3f}")
        return best()

    def _done(self) -> float:
        """The share of training that is behind us."""
        now, settings, progress = self.store.seconds(), self.settings, self.progress
        if settings.steps:
            return progress.step / settings.steps
        if progress.training_from is None:
            progress.training_from = now
        allowed = 60 * settings.minutes - progress.training_from - progress.step_seconds  # The last step must fit.
        if allowed <= 0 and not progress.step:
            raise InputError(f"the time ran out before training began: run again with --minutes above {now / 60:.1f}")
        return (now - progress.training_from) / allowed if allowed > 0 else 1.0

    def _train(self, learner: Learner, recipe: Recipe) -> None:
        settings, progress = self.settings, self.progress
        done, reported, losses = self._done(), progress.seconds, []
        first, quarter = progress.step + 1, int(4 * done)
        while done < 1:
            began = progress.seconds
            rate = settings.rate * schedule(progress.step, done)
            losses.append(learner.step(progress.step, rate, recipe, settings.long_share))
            progress.step += 1
            progress.step_seconds = self.store.seconds() - began if self.on_cpu else 0.0
            if self.on_cpu and progress.step == first:
                self.console.estimate(learner.batches * learner.objective.anchors, progress.step_seconds)
            done = self._done()
            if done >= 1 or progress.seconds - reported >= settings.report_seconds:
                loss = float(torch.stack(losses).mean())
                if not math.isfinite(loss):
                    raise InputError("training diverged: lower --rate and choose another --out")
                if self.team.leads:
                    save_drafter(learner.drafter, self.target, Path(settings.out))
                self.store.commit(learner.state())
                report = f"{min(done, 1):.0%}, step {progress.step}: loss {loss:.3f}"
                if not self.on_cpu or quarter < int(4 * done) < 4:  # A CPU would spend most of its time measuring.
                    report += f", held-out acceptance {self._measure(learner.drafter).length:.3f}"
                self.console.say(report)
                reported, quarter, losses = progress.seconds, int(4 * done), []
            elif self.on_cpu:
                self.console.working(f"{done:.0%}, step {progress.step}: loss {float(losses[-1]):.3f}")
