"""The training loop: validation, early stopping, a time budget, and a state to resume from."""

import itertools
import math
import time
from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np
import torch
from torch import Tensor

from actstore.common.errors import ActstoreError
from actstore.ingest.models.network import Network
from actstore.ingest.training.training_data import (
    Example,
    TrainingData,
    losses,
    predict,
    score,
    shuffled,
)

VALIDATION_SYMBOLS = 20_000


class Schedule(msgspec.Struct, kw_only=True):
    steps: int
    batch_tokens: int
    learning_rate: float
    dropout: float
    seed: int
    validate_every: int
    patience: int | None
    minutes: float | None


class Progress(msgspec.Struct):
    step: int = 0
    seconds: float = 0.0
    history: list[dict[str, Any]] = []


class Fitting:
    """Trains a network. With `patience`, it keeps the weights of the least validation loss."""

    def __init__(self, network: Network, data: TrainingData, schedule: Schedule) -> None:
        if schedule.patience and not data.dev:
            raise ActstoreError("--patience needs sentences in the dev split, and there are none.")
        self.network, self.progress = network, Progress()
        self._data, self._schedule = data, schedule
        self._samples = {"train": _sample(data.train), "dev": _sample(data.dev)}
        self._optimiser = torch.optim.Adam(
            {"params": [weights], "pace": _pace(name, weights)}
            for name, weights in network.named_parameters()
        )
        self._best: dict[str, Tensor] = {}

    @property
    def fraction_done(self) -> float:
        """The fraction of the steps or of the time that is used, whichever is larger."""
        plan, done = self._schedule, self.progress
        timed = done.seconds / 60 / (plan.minutes or math.inf)
        return min(max(done.step / plan.steps if plan.steps else 1, timed), 1)

    def steps(self) -> Iterator[int]:
        """Train, yielding the number of steps made after each."""
        plan, done = self._schedule, self.progress
        if not done.history:
            self._validate()
        stream = shuffled(self._data.train, plan.batch_tokens, plan.seed)
        for batch in itertools.islice(stream, done.step, None):
            if self.fraction_done == 1 or self._since_best() >= (plan.patience or math.inf):
                break
            start = time.monotonic()
            self._step(batch)
            done.step += 1
            done.seconds += time.monotonic() - start
            if done.step % plan.validate_every == 0 or self.fraction_done == 1:
                self._validate()
            yield done.step
        if self._best:
            self.network.load_state_dict(self._best)

    def kept_step(self) -> int:
        return self.progress.history[-1 - self._since_best()]["step"]

    def tensors(self) -> dict[str, Tensor]:
        """The weights and optimiser state, which with `progress` are all that resuming needs."""
        groups = {"weights": self.network.state_dict(), "best": self._best}
        groups |= self._optimiser.state_dict()["state"]
        return {f"{key}/{name}": group[name] for key, group in groups.items() for name in group}

    def restore(self, progress: Progress, tensors: dict[str, Tensor]) -> None:
        groups: dict[str, dict[str, Tensor]] = {}
        for path, tensor in tensors.items():
            key, _, name = path.partition("/")
            groups.setdefault(key, {})[name] = tensor
        self.network.load_state_dict(groups.pop("weights"))
        self.progress, self._best = progress, groups.pop("best", {})
        moments = {int(key): group for key, group in groups.items()}
        self._optimiser.load_state_dict({**self._optimiser.state_dict(), "state": moments})

    def _step(self, batch: list[Example]) -> None:
        rate = self._schedule.learning_rate * min(1, 2 * (1 - self.fraction_done))
        for group in self._optimiser.param_groups:
            group["lr"] = rate * group["pace"]
        self._optimiser.zero_grad()
        # Each step is seeded anew, so that a resumed run draws the same numbers.
        random = np.random.default_rng([self._schedule.seed, self.progress.step])
        torch.default_generator.manual_seed(int(random.integers(2**63)))
        loss = losses(*predict(self.network, batch, self._schedule.dropout)).mean()
        loss.backward()
        if not (loss + torch.nn.utils.clip_grad_norm_(self.network.parameters(), 1.0)).isfinite():
            raise ActstoreError(
                f"Training diverged at step {self.progress.step}. Lower the learning rate."
            )
        self._optimiser.step()

    def _validate(self) -> None:
        entry: dict[str, Any] = {"step": self.progress.step}
        for name, examples in self._samples.items():
            entry[f"{name}_loss"], entry[f"{name}_accuracy"] = score(self.network, examples)
        self.progress.history.append(entry)
        if self._schedule.patience and not self._since_best():
            self._best = {
                name: weights.clone() for name, weights in self.network.state_dict().items()
            }

    def _since_best(self) -> int:
        """How many validations have followed the best one."""
        history = [entry["dev_loss"] for entry in self.progress.history]
        return len(history) - 1 - int(np.argmin(history)) if self._schedule.patience else 0


def _pace(name: str, weights: Tensor) -> float:
    """A factor for the learning rate. At the usual one, full peepholes saturate the gates."""
    return 1 / weights.shape[1] if name.endswith("weight_ch") and weights.ndim == 2 else 1


def _sample(examples: list[Example]) -> list[Example]:
    order = np.random.default_rng(0).permutation(len(examples))
    sizes = np.cumsum([0, *(len(examples[index].ids) for index in order)])[:-1]
    return [examples[index] for index in order[sizes < VALIDATION_SYMBOLS]]
