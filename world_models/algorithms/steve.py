"""Stochastic ensemble value expansion. Buckman, Hafner, Tucker, Brevdo and Lee (2018).

Each member m continues a replayed step on its own, which gives a return for every horizon h ≤ H
and target critic j. Horizons on which all these agree count more:

    R_{h,m,j} = Σ_{t≤h} D_t (r_t + e_t) + D_{h+1} V_{h+1,j}      D_{t+1} = D_t γ (1 − d_t)
    Y = Σ_h sg(ω_h) mean_m min_j R_{h,m,j}                       ω_h ∝ 1 / Var_{m,j} R_{h,m,j}

e is the entropy bonus, d termination, V a critic's soft value, and sg stops gradients. The critics
regress on sg(Y), and the actor maximises Y. On the first `learner.imagined_targets` imagined steps,
the critics also regress on the return of the rest of that rollout. See `mbrl.learners.Steve`.
"""

from world_models.algorithms.base import Algorithm


class STEVE(Algorithm):
    preset = "steve"
    learners = ("steve",)
    needs = ("replay", "model")

    def check(self) -> None:
        self.need_two_members()
