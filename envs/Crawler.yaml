# Unity's Crawler example, whose benchmark return is 3000.
# Not yet run on the real build.
env: {path: Crawler}
run: {steps: 5000000, target_return: 3000}
agent: {algo: sac, actor_layers: [256, 256], critic_layers: [256, 256], batch_size: 256}
