# Udacity's Crawler. It is known to send NaN rewards, so those episodes are dropped.
# Not yet run on the real build.
# Rename its folder to envs/UdacityCrawler, or name it with --env.
env: {path: UdacityCrawler, bad_numbers: drop}
run: {steps: 3000000}
agent: {algo: sac, actor_layers: [256, 256], critic_layers: [256, 256], batch_size: 256}
