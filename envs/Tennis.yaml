# Udacity's Tennis, solved when the better agent averages 0.5 over 100 episodes.
# Not yet run on the real build.
# Rename its folder to envs/Tennis, or name it with --env.
env: {path: Tennis}
run: {steps: 200000, target_return: 0.5, target_window: 100}
eval: {measure: Environment/Better Agent}
agent: {algo: maddpg, n_step: 5}
