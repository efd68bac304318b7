"""One stage of training: steps, validation, the best weights so far, and checkpoints."""

import copy
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch

from sedstream.drafts import draft_of
from sedstream.errors import SedstreamError
from sedstream.models.network import Network
from sedstream_train.trainers import team
from sedstream_train.trainers.network import started_blocks
from sedstream_train.trainers.objective import Objective
from sedstream_train.trainers.optimisers import Updater
from sedstream_train.trainers.sampling import truth_chance

VALIDATIONS = 8  # in a stage
CHECKPOINT_S = 60.0

Figures = dict[str, float]


@dataclass(frozen=True)
class Budget:
    """So many steps, or until `deadline` on the monotonic clock."""

    steps: int | None = None
    deadline: float = 0.0


class Trainer:
    """Trains the objective's network in place. `best` holds the weights that validated best."""

    def __init__(self, objective: Objective, steps_an_epoch: int, checkpoint: Path) -> None:
        self.objective, self.settings = objective, objective.config.optimiser
        self.steps_an_epoch, self.checkpoint = steps_an_epoch, checkpoint
        self.updater = Updater(
            objective, started_blocks(objective.network, objective.config), objective.config
        )
        device = objective.carried.memory.device  # `to` packs a copied RNN's weights for cuDNN again
        self.average, self.best = (copy.deepcopy(objective.network).to(device) for _ in range(2))
        self.step, self.progress = 0, 0.0
        self.curve: list[Figures] = []

    def run(
        self, budget: Budget, validate: Callable[[Network], Figures], report: Callable[["Trainer"], None]
    ) -> None:
        shared = team.sharing_gradients(self.objective.train(), some_unused=bool(self.objective.weak))
        began = saved = time.monotonic()
        resumed_at, losses, validation_s = self.progress, [], 0.0
        while self.progress < 1:
            losses.append(self._train_a_step(shared))
            before, now = self.progress, time.monotonic()
            if budget.steps:
                self.progress = min(1.0, self.step / budget.steps)
            else:
                spent = (now - began) / max(budget.deadline - validation_s - began, 1e-9)
                self.progress = team.from_leader(partial(min, 1.0, resumed_at + (1 - resumed_at) * spent))
            due = int(self.progress * VALIDATIONS) > int(before * VALIDATIONS)
            if self.progress == 1 or (
                self.step % self.steps_an_epoch == 0 if self.settings.patience else due
            ):
                self._keep_if_best(
                    team.from_leader(partial(validate, self.average))
                    | {"training_loss": float(torch.stack(losses).mean())}
                )
                losses, validation_s = [], time.monotonic() - now
            if not team.rank() and (not losses or now - saved > CHECKPOINT_S):
                saved = now
                self._save()
            report(self)

    def _train_a_step(self, shared: torch.nn.Module) -> torch.Tensor:
        epochs = self.step / self.steps_an_epoch
        loss = shared(truth_chance(self.objective.config.sampling, epochs=epochs, progress=self.progress))
        self.updater.step(loss, self.progress)
        self.step += 1
        weight = min(1.0, max(20 / self.step, 0.002)) if self.settings.average else 1.0
        for mean, latest in zip(
            self.average.state_dict().values(), self.objective.network.state_dict().values(), strict=True
        ):
            if mean.is_floating_point():
                mean.lerp_(latest, weight)  # a mean over the last twentieth of the steps so far
        return loss.detach()

    def _keep_if_best(self, figures: Figures) -> None:
        if not all(map(math.isfinite, figures.values())):
            raise SedstreamError("training diverged; try a lower optimiser.learning_rate")
        self.curve.append({"step": self.step, **figures})
        stale = len(self.curve) - 1 - self.curve.index(self.best_figures)
        if not stale:
            self.best.load_state_dict(self.average.state_dict())
        elif stale == self.settings.patience:
            self.progress = 1.0

    @property
    def best_figures(self) -> Figures:
        def merit(point: Figures) -> tuple[float, float]:
            ranks = {"precision": round(point["precision"], 3), "loss": 0, "last": point["step"]}
            return ranks[self.settings.keep], -point["loss"]

        return max(self.curve, key=merit)

    def _parts(self) -> list[torch.nn.Module | torch.optim.Optimizer]:
        return [self.objective, self.average, self.best, *self.updater.optimisers]

    def _save(self) -> None:
        with draft_of(self.checkpoint) as draft, draft.open("wb") as file:
            torch.save(
                ([part.state_dict() for part in self._parts()], self.step, self.progress, self.curve), file
            )

    def resume(self) -> None:
        states, self.step, self.progress, self.curve = team.from_leader(
            lambda: torch.load(self.checkpoint, "cpu", weights_only=True)
        )
        for part, state in zip(self._parts(), states, strict=True):
            part.load_state_dict(state)
