# Unity's Walker example, whose benchmark return is 2500.
# Not yet run on the real build.
env: {path: Walker}
run: {steps: 15000000, target_return: 2500}
agent: {algo: sac, actor_layers: [256, 256, 256], critic_layers: [256, 256, 256], batch_size: 256}
