"""Action spaces whose `sample` also takes masks as a vector environment reports them: all branches end to end.

Gymnasium's own take nested tuples and dictionaries, which its vector wrappers cannot carry in `infos`. Its batch of
several branches takes no mask at all.
"""

from typing import Any

import numpy as np
from gymnasium import spaces

from unity_rl.errors import BadInputError
from unity_rl.spec import ActionSpec
from unity_rl.steps import best_allowed


class _TakesFlatMasks(spaces.Space[Any]):
    action_spec: ActionSpec

    def sample(self, mask: Any = None, *arguments: Any, **keywords: Any) -> Any:
        """Draw a random action. A mask in one of Gymnasium's own forms is left to Gymnasium."""
        if not isinstance(mask, np.ndarray) or arguments or keywords:
            return super().sample(mask, *arguments, **keywords)
        action = super().sample()
        is_hybrid = isinstance(action, dict)
        shape = np.shape(action["discrete"] if is_hybrid else action)
        agents = int(np.prod(shape)) // len(self.action_spec.branches)
        width = self.action_spec.choices
        if mask.shape[-1:] != (width,) or mask.size != agents * width:
            raise BadInputError(f"A mask needs {width} values for each of {agents} agent(s), not {mask.shape}.")
        allowed = mask.reshape(agents, width).astype(bool)
        choices = best_allowed(self.action_spec, self.np_random.random(allowed.shape), allowed)
        choices = choices.reshape(shape)[()]  # [()] makes a scalar of an array without axes
        return action | {"discrete": choices} if is_hybrid else choices


class _Box(_TakesFlatMasks, spaces.Box): ...


class _Discrete(_TakesFlatMasks, spaces.Discrete): ...


class _MultiDiscrete(_TakesFlatMasks, spaces.MultiDiscrete): ...


class _Dict(_TakesFlatMasks, spaces.Dict): ...


def with_flat_masks(space: spaces.Space[Any], spec: ActionSpec) -> spaces.Space[Any]:
    """Return an equal space that takes such masks. `space` is for one agent or for a batch."""
    masked_space: _TakesFlatMasks
    if not spec.branches:
        return space
    if isinstance(space, spaces.Dict):
        masked_space = _Dict(space.spaces)
    elif isinstance(space, spaces.Discrete):
        masked_space = _Discrete(space.n)
    elif isinstance(space, spaces.MultiDiscrete):
        masked_space = _MultiDiscrete(space.nvec)
    else:
        assert isinstance(space, spaces.Box)
        masked_space = _Box(space.low, space.high, dtype=np.int64)
    masked_space.action_spec = spec
    return masked_space
