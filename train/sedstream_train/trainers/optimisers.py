"""Weight updates: Adam as in the papers, or Muon, which gets further on a budget of minutes."""

import math

import torch
from torch import Tensor, nn

from sedstream.config import Table
from sedstream_train.settings import Config

WARM_UP = 0.02  # of the budget


class Muon(torch.optim.Optimizer):
    """Momentum whose update is made nearly orthogonal (Jordan et al. 2024), scaled to Adam's size.

    torch.optim.Muon takes no convolution kernels, and works in bfloat16, which most CPUs emulate.
    """

    MOMENTUM = 0.95
    QUINTIC = (3.4445, -4.7750, 2.0315)

    def __init__(self, weights: list[nn.Parameter], lr: float, weight_decay: float) -> None:
        super().__init__(weights, {"lr": lr, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weight in group["params"]:
                velocity = self.state[weight].setdefault("velocity", torch.zeros_like(weight))
                velocity.lerp_(weight.grad, 1 - self.MOMENTUM)
                update = self._orthogonalise(weight.grad.lerp(velocity, self.MOMENTUM).flatten(1))
                weight.mul_(1 - group["lr"] * group["weight_decay"])
                weight.sub_(update.reshape(weight.shape), alpha=group["lr"] * 0.2 * max(update.shape) ** 0.5)

    def _orthogonalise(self, matrix: Tensor) -> Tensor:
        if matrix.shape[0] > matrix.shape[1]:
            return self._orthogonalise(matrix.T).T
        linear, cubic, quintic = self.QUINTIC
        matrix = matrix / (matrix.norm() + 1e-12)
        for _ in range(5):
            gram = matrix @ matrix.T
            matrix = torch.addmm(
                matrix, torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic), matrix, beta=linear
            )
        return matrix


class Updater:
    """Clips the gradients, sets the learning rate for this point of the budget, and steps."""

    def __init__(self, network: nn.Module, started: nn.Module, config: Config) -> None:
        """`started` is the part of `network` that had a head start."""
        self.network, self.settings = network, (settings := config.optimiser)
        slow = set(started.parameters())
        weights = {name: weight for name, weight in network.named_parameters() if weight not in slow}
        inner = {
            name: weight
            for name, weight in weights.items()
            if settings.kind == "muon"
            and weight.ndim > 1
            and weight.shape[1] > 1
            and "classifier" not in name
        }
        rest = [weight for name, weight in weights.items() if name not in inner]
        groups: list[Table] = [{"params": rest}, {"params": started.parameters(), "share": config.start.rate}]
        self.optimisers: list[torch.optim.Optimizer] = [
            torch.optim.AdamW(
                groups, settings.learning_rate, weight_decay=0 if inner else settings.weight_decay
            )
        ]
        if inner:
            self.optimisers.append(Muon(list(inner.values()), settings.learning_rate, settings.weight_decay))

    def step(self, loss: Tensor, progress: float) -> None:
        settings = self.settings
        self.network.zero_grad()
        loss.backward()
        if settings.clip_norm:
            layers = [list(layer.parameters(recurse=False)) for layer in self.network.modules()]
            for weights in (
                filter(None, layers) if settings.clip_each_layer else [list(self.network.parameters())]
            ):
                nn.utils.clip_grad_norm_(weights, settings.clip_norm)
        share = (
            min(0.1 + progress / WARM_UP, 0.51 + 0.49 * math.cos(math.pi * progress))
            if settings.anneal
            else 1
        )
        for optimiser in self.optimisers:
            for group in optimiser.param_groups:
                group["lr"] = settings.learning_rate * share * group.get("share", 1)
            optimiser.step()
