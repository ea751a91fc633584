"""AdamW and target networks, without the bookkeeping of torch.optim, which costs more than a small network's step."""

import copy
from collections.abc import Iterable, Sequence

import torch
from torch import Tensor, nn

from unity_rl.algorithms.schedules import learning_rate_share
from unity_rl.capture.deferring import deferred
from unity_rl.settings.agent import AgentSettings


class Optimiser(nn.Module):
    """AdamW for the weights of some modules. It is a module itself, so that checkpoints hold its moments."""

    def __init__(self, modules: Iterable[nn.Module], rate: float, settings: AgentSettings) -> None:
        super().__init__()
        self.trained: list[Tensor] = [
            p for module in modules for p in module.parameters() if p.numel() and p.requires_grad
        ]
        self.rate = self._first_rate = rate
        self._settings = settings
        self._means = [torch.zeros_like(parameter) for parameter in self.trained]
        self._squares = [torch.zeros_like(parameter) for parameter in self.trained]
        self._counts = torch.zeros(len(self.trained), device=self.trained[0].device if self.trained else None)
        self._steps = list(self._counts)  # views, which one call advances
        self.gradients: Sequence[Tensor] = ()  # of the latest step
        for name, tensors in (("mean", self._means), ("square", self._squares), ("step", self._steps)):
            for index, tensor in enumerate(tensors):
                self.register_buffer(f"{name}{index}", tensor)

    def schedule(self, progress: float) -> None:
        """Set the learning rate for this share of the run."""
        rate = self._first_rate * learning_rate_share(self._settings.lr_schedule, progress)
        vars(self)["rate"] = rate  # a module's attributes are slow to set

    def descend(self, loss: Tensor, progress: float) -> None:
        """Take one step down the loss, at the learning rate for this share of the run."""
        self.schedule(progress)
        descend_together([self], loss)

    def gradient_norm(self) -> Tensor:
        norm: Tensor = torch.linalg.vector_norm(torch.stack(torch._foreach_norm(list(self.gradients))))
        return norm

    @deferred
    def step(self, gradients: Sequence[Tensor]) -> None:
        vars(self)["gradients"] = gradients
        contiguous = [gradient.contiguous() for gradient in gradients]  # the fused step reads raw memory
        with torch.no_grad():
            if limit := self._settings.max_grad_norm:
                scale = (limit / (self.gradient_norm() + 1e-6)).clamp(max=1)
                contiguous = list(torch._foreach_mul(contiguous, scale))
            self._counts.add_(1)
            torch._fused_adamw_(
                *(self.trained, contiguous, self._means, self._squares, [], self._steps),
                lr=self.rate,
                beta1=0.9,
                beta2=0.999,
                weight_decay=self._settings.weight_decay,
                eps=1e-8,
                amsgrad=False,
                maximize=False,
            )


def descend_together(optimisers: Sequence[Optimiser], loss: Tensor) -> None:
    """Step several optimisers down one loss. Only their weights get gradients, so nothing needs zeroing or freezing."""
    trained = [parameter for optimiser in optimisers for parameter in optimiser.trained]
    # A user's module may leave some weights unused.
    gradients = iter(torch.autograd.grad(loss, trained, materialize_grads=True))
    for optimiser in optimisers:
        optimiser.step([next(gradients) for _ in optimiser.trained])


class Target(nn.Module):
    """A slowly following copy of a network."""

    def __init__(self, online: nn.Module) -> None:
        super().__init__()
        self.network = copy.deepcopy(online).requires_grad_(False)
        self._following: list[Tensor] = list(self.network.parameters())
        self._followed: list[Tensor] = list(online.parameters())
        for copied, original in zip(self.network.modules(), online.modules(), strict=True):
            if isinstance(copied, nn.BatchNorm1d):  # in a user's module
                copied.running_mean = original.running_mean  # type: ignore[assignment]
                copied.running_var = original.running_var  # type: ignore[assignment]

    def forward(self, *inputs: object) -> Tensor:
        outputs: Tensor = self.network.forward(*inputs)
        return outputs

    @deferred
    @torch.no_grad()
    def follow(self, tau: float) -> None:
        if self._following:
            torch._foreach_lerp_(self._following, self._followed, tau)
