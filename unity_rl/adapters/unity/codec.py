"""What the modern and the legacy protocol have in common."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from unity_rl.errors import PlayerError
from unity_rl.spec import ActionSpec, Array, BrainSpec, Parameters
from unity_rl.steps import Actions, Step


class Codec(ABC):
    """One connection's conversation, as bytes in and bytes out."""

    brains: dict[str, BrainSpec]
    description: str

    @abstractmethod
    def welcome(self, seed: int) -> bytes:
        """Return the answer to the handshake."""

    @abstractmethod
    def encode_reset(self) -> bytes: ...

    @abstractmethod
    def encode_actions(self, actions: Mapping[str, Actions]) -> bytes: ...

    @abstractmethod
    def decode(self, message: bytes, recording: bool) -> Step | None:
        """Return the step in a message, or None if the player says that it is quitting."""

    @abstractmethod
    def set_parameters(self, parameters: Parameters) -> None: ...


def allowed_actions(records: Sequence[Any], spec: BrainSpec) -> Array:
    """Read which choices each agent may take. On the wire true means forbidden, and an empty mask allows all."""
    allowed = np.ones((len(records), spec.actions.choices), bool)
    if not spec.actions.branches:
        return allowed
    for row, record in enumerate(records):
        if mask := record.action_mask:
            if len(mask) != spec.actions.choices:
                raise PlayerError(f"{spec.name} sent a mask of {len(mask)} for {spec.actions}.")
            allowed[row] = [not forbidden for forbidden in mask]
    for span in spec.actions.branch_slices:  # only a finished agent can have nothing left to choose
        allowed[~allowed[:, span].any(1), span] = True
    return allowed


def single_kind_actions(sizes: Sequence[int], continuous: bool) -> ActionSpec:
    """Describe the actions of an older protocol, where they are all continuous or all discrete."""
    return ActionSpec(continuous=sum(sizes)) if continuous else ActionSpec(branches=tuple(sizes))
