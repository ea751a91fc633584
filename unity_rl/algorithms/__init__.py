"""One folder for each algorithm, with its settings and its update. This is the one place that lists them."""

from unity_rl.algorithms.ddpg.settings import DDPGSettings, MADDPGSettings, MATD3Settings, TD3Settings
from unity_rl.algorithms.dqn.settings import DQNSettings
from unity_rl.algorithms.inverse_q.settings import InverseQSettings
from unity_rl.algorithms.ppo.settings import MAPPOSettings, POCASettings, PPOSettings
from unity_rl.algorithms.sac.settings import MASACSettings, SACSettings
from unity_rl.settings.agent import AgentSettings

ALGORITHMS: dict[str, type[AgentSettings]] = {
    "ddpg": DDPGSettings,
    "td3": TD3Settings,
    "maddpg": MADDPGSettings,
    "matd3": MATD3Settings,
    "dqn": DQNSettings,
    "sac": SACSettings,
    "masac": MASACSettings,
    "ppo": PPOSettings,
    "mappo": MAPPOSettings,
    "poca": POCASettings,
    "inverse-q": InverseQSettings,
}
