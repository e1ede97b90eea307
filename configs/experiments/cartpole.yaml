algorithms: [dqn, c51, rainbow, ppo, impala]
tasks: [CartPole-v1]
seeds: 3
