# Self-play in the built-in scene `soccer`. Each side has ten turns, and the goalie has the last.
# Under the shorter default horizon, waiting costs the strikers less than a miss, and they can give up shooting.
env: {path: soccer, num_areas: 64}
agent: {algo: mappo, gamma: 0.99, gae_lambda: 0.9, rollout_size: 2048, entropy_bonus: 0.005}
brains:
  Striker: {max_steps: 240000, self_play: {save_steps: 24000, team_change: 24000}}
  Goalie: {max_steps: 120000, self_play: {save_steps: 12000, team_change: 12000}}
