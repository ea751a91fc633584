"""mlagents-envs' own side channels. That package has no types, so side_channels.pyi gives them."""

from mlagents_envs.side_channel import IncomingMessage, OutgoingMessage, SideChannel  # noqa: F401
from mlagents_envs.side_channel.engine_configuration_channel import EngineConfigurationChannel  # noqa: F401
from mlagents_envs.side_channel.environment_parameters_channel import EnvironmentParametersChannel  # noqa: F401
from mlagents_envs.side_channel.float_properties_channel import FloatPropertiesChannel  # noqa: F401
from mlagents_envs.side_channel.raw_bytes_channel import RawBytesChannel  # noqa: F401
from mlagents_envs.side_channel.stats_side_channel import StatsSideChannel  # noqa: F401
