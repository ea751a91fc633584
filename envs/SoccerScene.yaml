# Self-play in the built-in scene `soccer`. The goalie's turns are short while the strikers learn to score, and it
# learns on against their pool once they are done.
env: {path: soccer, num_areas: 64}
agent: {algo: mappo, rollout_size: 2048, entropy_bonus: 0.005}
brains:
  Striker:
    gamma: 0.99  # under the shorter default horizon, waiting costs less than a miss, and they can give up shooting
    gae_lambda: 0.9
    max_steps: 200000
    self_play: {save_steps: 20000, team_change: 25000}
  Goalie:
    max_steps: 260000
    self_play: {save_steps: 26000, team_change: 10000}
