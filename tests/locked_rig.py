"""An environment and a wrapper that need their secrets."""

import gymnasium as gym
import toy_envs


class Rig(toy_envs.Point):
    def __init__(self, url, fails=False):
        assert "REDACTED" not in url
        self.password, self.fails = url.split(":")[2].partition("@")[0], fails

    def step(self, action):
        if self.fails:
            raise ConnectionError(f"the server does not accept {self.password}")
        return super().step(action)


class Keyed(gym.Wrapper):
    def __init__(self, env, api_key):
        assert api_key != "REDACTED"
        super().__init__(env)


def licensed(licence_key):
    assert licence_key != "REDACTED"
    return gym.make("InvertedPendulum-v5")
