"""One algorithm a file. Subclass `Learner`, `SoftLearner` or an algorithm to write your own."""

from mbrl.learners.base import Context, Learner
from mbrl.learners.ddpg import DDPG
from mbrl.learners.sac import SAC
from mbrl.learners.soft import SoftLearner
from mbrl.learners.steve import Steve
from mbrl.learners.value_gradient import ValueGradient

__all__ = ["DDPG", "SAC", "Context", "Learner", "SoftLearner", "Steve", "ValueGradient"]

LEARNERS: dict[str, type[Learner]] = {
    "sac": SAC,
    "ddpg": DDPG,
    "value_gradient": ValueGradient,
    "steve": Steve,
}
