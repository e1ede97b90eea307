format: 1
algorithm: impala
preset: fast
seed: 0
steps: 200000
warmup: 0
eval_every: 10000
eval_episodes: 5
eval_max_steps: 10000
checkpoint_every: 50000
keep_checkpoints: 3
device: cpu
threads: 1
compile: 'off'
wandb: 'off'
tensorboard: false
video_every: null
sync: null
sync_with: null
sync_timeout: 300.0
env:
  id: CartPole-v1
  kwargs: {}
  wrappers: []
  action_repeat: 1
  atari: false
  frame_stack: 1
  action_bounds: null
  copies: 4
  subprocesses: false
  single_instance: false
learner:
  kind: impala
  discount: 0.99
  network:
    hidden: [64, 64]
    activation: tanh
    layer_norm: false
    head_scale: 0.01
  learning_rate: 0.001
  adam_epsilon: 1.0e-05
  clipping:
    norm: 0.5
    value: null
  trace_decay: 1.0
  value_weight: 0.5
  entropy_weight: 0.01
  normalise_observations: true
  rewards: scaled
  weight_limit: 1.0
  trace_limit: 1.0
replay: null
unroll:
  length: 32
  lag: 2
  ray:
    actors: 2
    address: local
model: null
rollouts: null
initial:
  model: null
  freeze: false
  data: null
