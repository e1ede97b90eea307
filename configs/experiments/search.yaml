# Tune on seeds from 100, so that the seeds you report on stay unseen.
algorithms: [ddppo]
tasks: [Hopper-v5]
seeds: [100, 101, 102]
settings: {steps: 25000}
search:
  trials: 20
  space:
    model.gradient.weight: {log_uniform: [1e-3, 1]}
    learner.horizon: {integer: [2, 5]}
