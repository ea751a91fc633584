# Self-play in the built-in scene `soccer`. Each side has ten turns, and the goalie has the last.
env: {path: soccer}
agent: {algo: mappo}
brains:
  Striker: {max_steps: 160000, self_play: {save_steps: 16000, team_change: 16000}}
  Goalie: {max_steps: 160000, self_play: {save_steps: 16000, team_change: 16000}}
