"""Tiny environments and plug-ins, importable as `toy_envs:NAME`."""

import os
import signal
import time
from pathlib import Path
from typing import ClassVar

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Counter(gym.Env):
    """Observes its step count and pays 1 a step. Ends as asked, or never if `length` is None."""

    observation_space = spaces.Box(-np.inf, np.inf, (1,))

    def __init__(self, length=7, ending="truncated", low=-1.0, high=1.0):
        self.length, self.ending = length, ending
        self.action_space = spaces.Box(float(low), float(high), (1,))
        self.count = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.count = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.count += 1
        over = self.count == self.length
        flags = over and self.ending != "truncated", over and self.ending != "terminated"
        return np.array([self.count], np.float32), 1.0, *flags, {}


class Point(gym.Env):
    """Move to the origin. Leaving [−2, 2] terminates, and ten steps truncate. Restorable."""

    observation_space = spaces.Box(-np.inf, np.inf, (1,))
    action_space = spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.t = self.np_random.uniform(-1.5, 1.5), 0
        return np.array([self.x], np.float32), {}

    def step(self, action):
        self.x, self.t = self.x + 0.5 * float(action[0]), self.t + 1
        return (
            np.array([self.x], np.float32),
            1 - abs(self.x) / 2,
            abs(self.x) > 2,
            self.t == 10,
            {},
        )

    def state_dict(self):
        return {"x": self.x, "t": self.t}

    def load_state_dict(self, state):
        self.x, self.t = state["x"], state["t"]


class Steps(Point):
    """The same with three actions, which start at −1."""

    action_space = spaces.Discrete(3, start=-1)

    def step(self, action):
        assert self.action_space.contains(action), action
        return super().step([action])


class Dials(gym.Env):
    """Set each of two dials to what is shown. Five steps, and 1 for each right dial."""

    observation_space = action_space = spaces.MultiDiscrete([2, 3], start=[1, -1])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.show(), {}

    def show(self):
        self.shown = self.np_random.integers([1, -1], [3, 2])
        return self.shown

    def step(self, action):
        assert self.action_space.contains(action), action
        reward, self.t = float((action == self.shown).sum()), self.t + 1
        return self.show(), reward, self.t == 5, False, {}


class Drift(gym.Env):
    """A dot moves left or right. Name the direction, which only two frames together show."""

    observation_space = spaces.Box(0, 255, (3, 5, 1), np.uint8)
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.way, self.t = int(self.np_random.integers(5)), -1, 0
        return self.draw(), {}

    def draw(self):
        return np.broadcast_to(255 * (np.arange(5) == self.x)[:, None], (3, 5, 1)).astype(np.uint8)

    def step(self, action):
        reward, self.way = float(action == self.way), int(self.np_random.integers(2))
        self.x, self.t = (self.x + 2 * self.way - 1) % 5, self.t + 1
        return self.draw(), reward, False, self.t == 11, {}

    def state_dict(self):
        return {name: getattr(self, name) for name in ("x", "way", "t")}

    def load_state_dict(self, state):
        vars(self).update(state)


class Faulty(Point):
    """Goes wrong in the chosen way at its `at`-th step, unless the file `cured` exists."""

    def __init__(self, fault, at):
        self.fault, self.left = fault, at

    def step(self, action):
        obs, *rest = super().step(action)
        self.left -= 1
        if self.left == 0 and not os.path.exists("cured"):
            if self.fault == "raise":
                raise ValueError("the gearbox broke")
            if self.fault == "nan":
                obs = obs * np.nan
            elif self.fault == "huge reward":
                rest[0] = 1e30
            else:
                os.kill(os.getpid(), getattr(signal, self.fault))
        return obs, *rest


class Odd(gym.Env):
    """Nested observations in a shuffled key order, one reused buffer, and matrix actions."""

    observation_space = spaces.Dict(
        [
            ("z", spaces.Box(0, 2000, (2,), np.float64)),
            ("a", spaces.Tuple([spaces.Discrete(4, start=-2), spaces.MultiBinary(2)])),
            ("m", spaces.MultiDiscrete([2, 3])),
        ]
    )

    def __init__(self, dtype="float64"):
        low, high = np.array([[0], [-0.4]]), np.array([[10], [0.4]])
        if dtype == "int32":
            low, high = np.array([[0], [-3]]), np.array([[10], [3]])
        self.action_space = spaces.Box(low.astype(dtype), high.astype(dtype), dtype=dtype)
        self.buffer, self.t = np.zeros(2), 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.observe(), {"note": object()}

    def observe(self):
        self.buffer[:] = 1000 + self.t, 1000
        parts = [("z", self.buffer), ("a", (self.t % 4 - 2, np.array([0, 1]))), ("m", [1, 2])]
        return dict(parts[:: 1 if self.t % 2 else -1])

    def step(self, action):
        assert self.action_space.contains(action), action
        self.t += 1
        return (
            self.observe(),
            np.array([action[0, 0]]),
            np.bool_(False),
            self.t >= 5,
            {"steps": "x"},
        )


class Lonely(Point):
    alive: ClassVar[list] = []

    def __init__(self):
        assert not self.alive, "a second instance"
        self.alive.append(self)

    def close(self):
        self.alive.remove(self)


class Pictures(Counter):
    observation_space = spaces.Box(0, 255, (8, 8, 3), np.uint8)


gym.register("Point-v0", entry_point=Point)


class Scaled(gym.RewardWrapper):
    def __init__(self, env, factor):
        super().__init__(env)
        self.factor = factor

    def reward(self, reward):
        return self.factor * reward


def left_the_track(obs, action, next_obs):
    return next_obs[:, 0].abs() > 2


def closeness(obs, action, next_obs):
    return 1 - next_obs[:, 0].abs() / 2


def the_action(obs, action, next_obs):
    return action[:, 0]


def left_the_track_in_numpy(obs, action, next_obs):
    return np.abs(next_obs.numpy()[:, 0]) > 2


def one_number(obs, action, next_obs):
    return 0.0


class Gated(Point):
    """Waits at its 50th step until the file `gate` exists. Each process that does leaves a mark."""

    def __init__(self, gate):
        self.gate, self.made = gate, 0

    def step(self, action):
        self.made += 1
        if self.made == 50:
            open(f"{self.gate}.{os.getpid()}", "w").close()
            while not os.path.exists(self.gate):
                time.sleep(0.1)
        return super().step(action)

    def state_dict(self):
        return super().state_dict() | {"made": self.made}

    def load_state_dict(self, state):
        super().load_state_dict(state)
        self.made = state["made"]


class Spring(Point):
    """x′ = 0.8 x + 0.5 a + noise of deviation 0.1, which pays 3 + x + a and ends above 0.9."""

    def step(self, action):
        reward = 3 + self.x + float(action[0])
        self.x = 0.8 * self.x + 0.5 * float(action[0]) + 0.1 * self.np_random.normal()
        return np.array([self.x], np.float32), reward, self.x > 0.9, False, {}


class Fatal(gym.Wrapper):
    """Notes each process that steps it, with its parent, and kills the first."""

    def step(self, action):
        is_first = not any(Path().glob("stepped-*"))
        Path(f"stepped-{os.getpid()}-{os.getppid()}").touch()
        if is_first:
            os.kill(os.getpid(), signal.SIGKILL)
        return super().step(action)


class Unpaid(gym.RewardWrapper):
    def reward(self, reward):
        return 0.0
