# Udacity's Tennis, solved when the better agent averages 0.5 over 100 episodes.
# Not yet run on the real build.
# Rename its folder to envs/Tennis, or name it with --env.
env: {path: Tennis}
run: {steps: 200000}
agent: {algo: maddpg, n_step: 5}
