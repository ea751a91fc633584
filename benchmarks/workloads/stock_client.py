"""Milliseconds of the trainer's CPU for one exchange with idle actions: `stock_client.py BUILD`."""

import sys
import time

from mlagents_envs.environment import UnityEnvironment
from mlagents_envs.side_channel.environment_parameters_channel import EnvironmentParametersChannel
from timing import milliseconds_each

parameters = EnvironmentParametersChannel()
parameters.set_float_parameter("gravity", 0)
env = UnityEnvironment(sys.argv[1], seed=1, side_channels=[parameters])
env.reset()
((name, spec),) = env.behavior_specs.items()


def exchange():
    decisions, _ = env.get_steps(name)
    env.set_actions(name, spec.action_spec.empty_action(len(decisions)))
    env.step()


print(milliseconds_each(exchange, 3, clock=time.process_time))
env.close()
