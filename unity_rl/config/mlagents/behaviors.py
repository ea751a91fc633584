"""Translates one entry of `behaviors`, or `default_settings`, into one entry of `brains`."""

from typing import Any

from unity_rl import plugins
from unity_rl.algorithms import ALGORITHMS
from unity_rl.algorithms.dqn.settings import DQNSettings
from unity_rl.algorithms.ppo.settings import PPOSettings
from unity_rl.algorithms.sac.settings import SoftSettings
from unity_rl.config.mlagents import reward_signals, schema
from unity_rl.config.mlagents.remarks import Remarks
from unity_rl.errors import BadInputError, suggest
from unity_rl.settings.agent import PlayingSettings, ReplaySettings
from unity_rl.settings.config import SelfPlaySettings
from unity_rl.settings.section import Key, Section, overlaid

Values = dict[str, Any]

UPSTREAM_TRAINERS = ("ppo", "sac", "poca")
UPSTREAM_SAVE_STEPS = PLUGIN_DECAY_STEPS = 20_000
UPSTREAM_SELF_PLAY = {"save_steps": UPSTREAM_SAVE_STEPS, "swap_steps": 2000, "opponents": "uniform"}
# Each upstream hyperparameter goes to those of its keys that the algorithm has.
HYPERPARAMETERS = {
    "batch_size": ("batch_size",),
    "buffer_size": ("rollout_size", "replay_size"),
    "learning_rate": ("actor_lr", "critic_lr", "temperature_lr", "lr"),
    "learning_rate_schedule": ("lr_schedule",),
    "beta": ("entropy_bonus",),
    "beta_schedule": ("entropy_schedule",),
    "epsilon": ("clip",),
    "epsilon_schedule": ("clip_schedule",),
    "lambd": ("gae_lambda",),
    "num_epoch": ("epochs",),
    "buffer_init_steps": ("warmup_steps",),
    "tau": ("tau",),
    "steps_per_update": ("update_every",),
    "init_entcoef": ("temperature",),
    "shared_critic": ("shared_body",),
    "exploration_initial_eps": ("epsilon_start",),
    "exploration_final_eps": ("epsilon_final",),
    "exploration_decay": ("epsilon_decay",),
}
PLAIN_SAC = {
    "residual": False,
    "bins": 0,
    "entropy_in_values": True,
    "continuous_entropy": -1.0,
    "discrete_entropy": 0.3,
    "entropy_start": None,
    "discrete_entropy_start": None,
    "min_n_step": 1,
    "averaging": 0.0,
    "novelty": 0.0,
    "rehearsal": 0.0,
    "pessimism": 1.0,
    "actor_delay": 1,
    "noise_correlation": 0,
    "temperature_schedule": None,
}
_SAVING_KEYS = ("checkpoint_interval", "keep_checkpoints", "even_checkpoints")


def inherit(defaults: Values | None, behavior: Values, remarks: Remarks) -> Values:
    """Return a behaviour's values over default_settings.

    mlagents-learn completes default_settings before a behaviour's keys go over them, and that shows in places.
    """
    if defaults is None:
        return behavior
    base = remarks.read(schema.Behavior, defaults, ("default_settings",))
    trainer = behavior.get("trainer_type", base.trainer_type)
    default_schema = _hyperparameter_schema(base.trainer_type)
    behavior_schema = _hyperparameter_schema(str(trainer))
    shared = base.hyperparameters or {}
    if default_schema is not behavior_schema:
        shared = {key: value for key, value in shared.items() if key in behavior_schema.model_fields}
    elif behavior_schema is schema.OnPolicy and trainer in UPSTREAM_TRAINERS:
        schedule = shared.get("learning_rate_schedule", "linear")
        shared = {"beta_schedule": schedule, "epsilon_schedule": schedule} | shared
    completed = {"hyperparameters": shared, "reward_signals": base.reward_signals or {"extrinsic": {}}}
    if base.self_play is not None:
        self_play = remarks.read_leniently(SelfPlaySettings, base.self_play, ("default_settings", "self_play"))
        team_change = 5 * (self_play.save_steps or UPSTREAM_SAVE_STEPS)
        completed["self_play"] = {"team_change": team_change} | base.self_play
    return overlaid(defaults | completed, behavior)


def _hyperparameter_schema(trainer: str) -> type[Section]:
    settings_class = ALGORITHMS.get(trainer) or ReplaySettings
    if issubclass(settings_class, PPOSettings):
        return schema.OnPolicy
    if issubclass(settings_class, DQNSettings):
        return schema.DeepQ
    return schema.SoftActorCritic if issubclass(settings_class, SoftSettings) else schema.OffPolicy


class BehaviorTranslation:
    """The translation of one behaviour's settings.

    Upstream's trainers get upstream's defaults. For our other algorithms, what the file leaves out stays ours.
    """

    def __init__(self, values: Values, at: Key, asked_algorithm: Any, remarks: Remarks) -> None:
        self._values = values
        self._at = at
        self._remarks = remarks
        self._behavior = remarks.read(schema.Behavior, values, at)
        self._trainer = self._behavior.trainer_type
        known = [name for name, kind in ALGORITHMS.items() if issubclass(kind, PlayingSettings)]
        if self._trainer not in known and not plugins.is_name(self._trainer):
            raise BadInputError(
                f"{self._name('trainer_type')} cannot be '{self._trainer}'. {suggest(self._trainer, known)}"
            )
        self._algo = asked_algorithm if str(asked_algorithm) in ALGORITHMS else self._trainer
        self._settings_class = ALGORITHMS[self._algo]
        # MAPPO is POCA without its baseline, so the file's keys mean the same for it.
        is_same_trainer = self._algo == self._trainer or (self._trainer, self._algo) == ("poca", "mappo")
        self._uses_upstream_defaults = self._trainer in UPSTREAM_TRAINERS and is_same_trainer

    def settings(self) -> Values:
        settings = {"algo": self._algo} | self._hyperparameters() | self._network() | self._length()
        settings |= self._rewards(settings) | self._starting_weights()
        if self._uses_upstream_defaults and self._algo == "sac":
            settings |= PLAIN_SAC
        if (self_play := self._behavior.self_play) is not None:
            at = (*self._at, "self_play")
            settings["self_play"] = self._remarks.read_leniently(
                SelfPlaySettings, UPSTREAM_SELF_PLAY | self_play, at
            ).model_dump()
        if (cloning := self._behavior.behavioral_cloning) is not None:
            settings["cloning"] = reward_signals.cloning(
                cloning, (*self._at, "behavioral_cloning"), self._remarks, settings
            )
        self._note_ignored_keys()
        return settings

    def _name(self, *key: str) -> str:
        return self._remarks.name((*self._at, *key))

    def _lack(self, reason: str, *key: str) -> None:
        self._remarks.lack((*self._at, *key), reason)

    def _is_stated(self, section: Section, key: str) -> bool:
        """Return whether the key's value counts: the file gives it, or upstream's default applies."""
        return self._uses_upstream_defaults or key in section.model_fields_set

    def _spread(self, value: Any, *keys: str) -> Values:
        """Return the value under each of those keys that the algorithm has."""
        return {key: value for key in keys if key in self._settings_class.model_fields}

    def _hyperparameters(self) -> Values:
        file_schema = _hyperparameter_schema(self._trainer)
        theirs, ours = self._split_hyperparameters(file_schema)
        read = self._remarks.read(file_schema, theirs, (*self._at, "hyperparameters"))
        file_is_on_policy = file_schema is schema.OnPolicy
        algorithm_is_on_policy = issubclass(self._settings_class, PPOSettings)
        if file_is_on_policy != algorithm_is_on_policy:
            if theirs:
                self._remarks.warn(
                    f"{self._name('hyperparameters')} are for {self._trainer}, so {self._algo} uses its own."
                )
            return ours
        values = {key: value for key, value in read if self._is_stated(read, key)}
        if isinstance(read, schema.OnPolicy):
            values |= self._on_policy_rules(read)
        if isinstance(read, schema.DeepQ):
            values |= self._deep_q_rules(read)
        settings: Values = {}
        for key, our_keys in HYPERPARAMETERS.items():
            if values.get(key) is None:
                continue
            translated = self._spread(values[key], *our_keys)
            settings |= translated
            if not translated and key in theirs:
                self._remarks.warn(f"{self._name('hyperparameters', key)} has no effect on {self._algo}.")
        if "save_replay_buffer" in theirs and not values["save_replay_buffer"]:
            self._remarks.note(
                "save_replay_buffer: replay is saved for --resume, unless you --set run.save_replay=false."
            )
        if "reward_signal_steps_per_update" in theirs:
            self._remarks.note("reward_signal_steps_per_update has no effect: reward models learn at every update.")
        return settings | ours

    def _split_hyperparameters(self, file_schema: type[Section]) -> tuple[Values, Values]:
        """Return the hyperparameters in upstream's words, and those in ours, which only our algorithms may have."""
        given = self._behavior.hyperparameters or {}
        if self._trainer in UPSTREAM_TRAINERS:
            return given, {}
        theirs, ours = {}, {}
        for key, value in given.items():
            if key in file_schema.model_fields:
                theirs[key] = value
            elif key in self._settings_class.model_fields:
                ours[key] = value
            elif key in HYPERPARAMETERS:
                self._lack(f"{self._trainer} has no such setting", "hyperparameters", key)
            else:
                theirs[key] = value  # unknown, which validation explains
        return theirs, ours

    def _on_policy_rules(self, read: schema.OnPolicy) -> Values:
        values: Values = {}
        if self._is_stated(read, "learning_rate_schedule"):
            values["beta_schedule"] = read.beta_schedule or read.learning_rate_schedule
            values["epsilon_schedule"] = read.epsilon_schedule or read.learning_rate_schedule
        has_both_sizes = self._is_stated(read, "batch_size") and self._is_stated(read, "buffer_size")
        if has_both_sizes and read.batch_size > read.buffer_size:
            self._remarks.warn(f"{self._name('hyperparameters', 'batch_size')} exceeds buffer_size, and is cut to it.")
            values["batch_size"] = read.buffer_size
        if read.shared_critic and self._settings_class.uses_teams:
            self._remarks.note("shared_critic has no effect on a team's critic, as in mlagents-learn.")
        if not read.shared_critic or self._settings_class.uses_teams:
            values["shared_critic"] = None
        return values

    def _deep_q_rules(self, read: schema.DeepQ) -> Values:
        for key in sorted(read.model_fields_set & {"gamma", "target_update_interval"}):
            self._remarks.note(f"hyperparameters.{key} has no effect, as in Unity's DQN plugin.")
        if read.exploration_schedule == "constant":
            return dict.fromkeys(("exploration_initial_eps", "exploration_final_eps"), read.exploration_initial_eps)
        if "exploration_schedule" in read.model_fields_set:
            return {"exploration_decay": min(PLUGIN_DECAY_STEPS / self._behavior.max_steps, 1.0)}
        return {}

    def _network(self) -> Values:
        at = (*self._at, "network_settings")
        network = self._remarks.read_leniently(schema.Network, self._behavior.network_settings, at)
        settings: Values = {"normalize": network.normalize} if self._is_stated(network, "normalize") else {}
        layers = reward_signals.layers(network)
        if self._is_stated(network, "hidden_units") or self._is_stated(network, "num_layers"):
            settings |= self._spread(layers, "actor_layers", "critic_layers", "layers")
        if network.memory is not None and "memory" in self._settings_class.model_fields:
            settings["memory"] = reward_signals.memory(network.memory, (*at, "memory"), self._remarks)
        elif network.memory is not None:
            self._lack(f"{self._algo} has no memory; the built-in algorithms do", "network_settings", "memory")
        if "vis_encode_type" in network.model_fields_set:
            settings["visual_encoder"] = network.vis_encode_type
        if network.goal_conditioning_type:
            settings["goal_conditioning"] = network.goal_conditioning_type
        if network.deterministic:
            settings["deterministic"] = True
        return settings

    def _length(self) -> Values:
        settings: Values = {"max_steps": int(self._behavior.max_steps), "pace": "length"}
        settings |= {key: getattr(self._behavior, key) for key in self._behavior.changed(*_SAVING_KEYS)}
        if settings.get("keep_checkpoints", 0) < 0:  # upstream then keeps them all
            settings["keep_checkpoints"] = 10_000
        if self._is_stated(self._behavior, "time_horizon"):
            settings |= self._spread(self._behavior.time_horizon, "horizon")
        if "time_horizon" in self._values and "horizon" not in settings:
            self._remarks.note(f"time_horizon has no effect on {self._algo}, whose replay takes each step at once.")
        return settings

    def _rewards(self, so_far: Values) -> Values:
        at = (*self._at, "reward_signals")
        demos = (self._behavior.behavioral_cloning or {}).get("demo_path")
        settings = reward_signals.rewards(
            self._behavior.reward_signals, at, self._remarks, self._uses_upstream_defaults, demos
        )
        if "temperature" in so_far:  # init_entcoef weighs entropy against the reward as the scene gives it
            settings["normalize_rewards"] = False
        return settings

    def _starting_weights(self) -> Values:
        path = self._behavior.init_path
        return self._spread(path, "init_actors", "init_critics") if path else {}

    def _note_ignored_keys(self) -> None:
        behavior = self._behavior
        note = self._remarks.note
        if behavior.summary_freq is not None:
            note("summary_freq has no effect: summaries are written every 1% of the run, or every 5,000 steps.")
        if behavior.threaded:
            note("threaded has no effect: updates always overlap with the players' simulation.")
        if behavior.framework is not None:
            self._remarks.warn(f"{self._name('framework')} is obsolete and has no effect.")
