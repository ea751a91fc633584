# Self-play in the built-in scene `soccer`. Each side has ten turns, and the goalie has the last.
env: {path: soccer}
agent: {algo: mappo}
brains:
  Striker: {max_steps: 300000, self_play: {save_steps: 30000, team_change: 30000}}
  Goalie: {max_steps: 200000, self_play: {save_steps: 20000, team_change: 20000}}
