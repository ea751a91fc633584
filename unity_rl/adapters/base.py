"""The interface of every environment."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Self

from unity_rl.spec import Array, BrainSpec, Parameters
from unity_rl.steps import Actions, Step


class Env(ABC):
    """A scene that agents play in.

    Call `reset`, then `send` and `receive` in turn. The scene simulates between the two.
    """

    brains: dict[str, BrainSpec]  # grows as brains appear
    description: str
    recording: bool = True  # when false, recording-only cameras are not decoded and read as zeros

    @abstractmethod
    def reset(self) -> Step:
        """Abandon all episodes and start new ones."""

    @abstractmethod
    def send(self, actions: Mapping[str, Actions]) -> None:
        """Answer the latest step, with one row for each deciding agent of each brain."""

    @abstractmethod
    def receive(self) -> Step:
        """Wait for the next step."""

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def set_parameters(self, parameters: Parameters) -> None:
        """Set environment parameters, from the next `send` or `reset` on."""

    def ready(self) -> bool:
        """Say whether `receive` would return or fail without waiting for another process."""
        return True

    def notify(self, on_ready: Callable[[], None]) -> None:  # noqa: B027 (only players that run apart can be late)
        """Have `on_ready` called, from any thread, when `ready` may have turned true."""

    def render(self) -> Array | None:
        """Return a picture of the scene as (height, width, 3) bytes, where there is a renderer besides the sensors."""
        return None

    def step(self, actions: Mapping[str, Actions]) -> Step:
        """Send these actions, and wait for the next step."""
        self.send(actions)
        return self.receive()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
