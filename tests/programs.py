"""Seeded small updates that mix tensor arithmetic with Python's state, and their comparison.

python tests/programs.py 0 10000    compares the engine with the eager path on so many of them
"""

import logging
import random
import sys
import textwrap
import types
import warnings
from collections import Counter, deque

import numpy as np
import torch
from torch import nn

from mbrl.compiler import Compiler

CALLS = 5

PRELUDE = """
import collections, copy, dataclasses, functools, itertools, math, random, types, weakref
import numpy as np, torch
from torch import nn
from torch.nn import functional as F
from mbrl.nn.mlp import MLP, NetworkSettings
from mbrl.nn.optimiser import Adam

class Plain: pass
class Slotted: __slots__ = ("v",)
@dataclasses.dataclass
class Record: v: object = None
class Behind:
    @property
    def v(self): return self._v
    @v.setter
    def v(self, value): self._v = value
class Forwarding:
    def __init__(self): vars(self)["store"] = {}
    def __getattr__(self, name): return self.store[name]
    def __setattr__(self, name, value): self.store[name] = value
def closure():
    held = None
    def get(): return held
    def put(value):
        nonlocal held
        held = value
    return get, put
def helper(box=[None] * 9): return box
def mlp(): return MLP(3, 3, NetworkSettings(hidden=(4,), activation="tanh"), np.random.default_rng(int(torch.randint(99, ()))))
config = types.ModuleType("config")
config.__file__ = "config.py"
"""

# Where a value may live: what makes the place, how it is read, and how it is assigned.
PLACES = [
    ("pass", "self.a#", None),
    ("pass", "self.a#", None),
    ("self.a# = Plain()", "self.a#.v", None),
    ("self.a# = nn.Module()", "self.a#.v", None),
    ("self.a# = Slotted()", "self.a#.v", None),
    ("self.a# = Record()", "self.a#.v", None),
    ("self.a# = Behind()", "self.a#.v", None),
    ("self.a# = Forwarding()", "self.a#.v", None),
    ("self.a# = types.SimpleNamespace()", "self.a#.v", None),
    ("self.a# = {}", "self.a#['k']", None),
    ("self.a# = collections.defaultdict(float)", "self.a#[1, 2]", None),
    ("self.a# = {'k': ([0, 0],)}", "self.a#['k'][0][1]", None),
    ("self.a# = collections.deque([0], 1)", "self.a#[-1]", "self.a#.append(@)"),
    ("self.b# = Plain(); self.a# = weakref.ref(self.b#)", "self.a#().v", None),
    ("self.a# = functools.partial(lambda v: v)", "self.a#()", "self.a#.keywords['v'] = @"),
    ("self.get#, self.put# = closure()", "self.get#()", "self.put#(@)"),
    ("pass", "getattr(self, 'a' + str(#))", "setattr(self, 'a#', @)"),
    ("self.a# = Plain()", "self.a#.v", "object.__setattr__(self.a#, 'v', @)"),
    ("pass", "g#", None),
    ("pass", "config.a#", None),
    ("pass", "getattr(config, 'a' + str(#))", "setattr(config, 'a#', @)"),
    ("pass", "type(self).c#", None),
    ("pass", "self.c#", "Update.c# = @"),
    ("pass", "helper.a#", None),
    ("pass", "helper()[#]", None),
]

# Each kind of value: new ones, uses of it (`$`) on y [4, 3], and changes of it in place.
KINDS = {
    "number": (
        ["0.5", "2", "-1.5", "1", "1.0", "True", "np.float32(0.25)"],
        [
            "y = y * $",
            "y = y + math.sin($)",
            "y = y.sin() if $ > 0.7 else y.cos()",
            "out['n#'] = torch.tensor(float($))",
            "out['n#'] = float($)",
            "y = y + float(np.interp($, [0, 1], [1, 0]))",
        ],
        ["@$ * 0.5", "@$ + 1", "@$"],
    ),
    "word": (["'a'", "'bb'", "None"], ["y = y.tanh() if $ == 'a' else y + len($ or '')"], []),
    "function": (
        ["torch.sin", "torch.tanh", "F.relu", "(lambda t: t / 2)", "nn.Softplus()"],
        ["y = $(y)"],
        [],
    ),
    "list": (
        ["[1.0]", "[0.5, 2.0]", "[]"],
        ["y = y + sum($)", "y = y / (1 + len($))"],
        ["$.append(0.25)", "$.clear()", "$.reverse()", "$.append(1); $.pop()"],
    ),
    "array": (
        ["np.float32([1, 2, 3])", "np.zeros(3, np.float32)"],
        ["y = y + torch.from_numpy($)", "y = y * float($.sum()) / 6", "y = y - torch.tensor($)"],
        ["$[1] += 1", "$.fill(0.5)", "torch.from_numpy($).mul_(0.5)"],
    ),
    "tensor": (
        ["torch.rand(3)", "torch.ones(3)", "torch.rand(3, 2)[:, 1]", "torch.rand(5)[2:]"],
        [
            "y = y * $",
            "y = y + $ * 2",
            "y = y + $.data.sum()",
            "out['t#'] = $.clone()",
            "y = torch.where($ > 0.5, y, -y)",
            "y = y + torch.tensor($) + y.new_tensor($)",
            "y = y + copy.deepcopy($)",
            "y = y + $.cumsum(0).flip(0)",
            "y = y + $[$.argmax(0, keepdim=True)]",
            "y = y + $[0].item()",
            "y = y + $.tolist()[1]",
            "y = y + torch.tensor([$[0], $[2]]).sum()",
            "y = y + float(np.asarray($).sum())",
        ],
        [
            "$.mul_(0.5)",
            "$.lerp_(y.detach().mean(0), 0.3)",
            "$[1] = 2.0",
            "$.data.add_(1)",
            "$.uniform_()",
            "torch.sin($ + 1, out=$).mul_(0.5)",
            "$.copy_($.flip(0))",
            "$.unsqueeze_(0).squeeze_(0)",
            "$.data = 0.9 * $.data + 0.1",
            "@0.9 * $ + 0.1 * y.detach().mean(0)",
            "$.numpy()[0] += 1",
        ],
    ),
    "scalar": (
        ["torch.tensor(0.5)", "torch.tensor(2)", "torch.tensor(True)"],
        [
            "y = y * $",
            "y = y + $ * 3",
            "y = y + torch.tensor([$, $]).sum()",
            "y = torch.where($ > 0, y, $ + y.sin())",
            "y = y + len(format($, '.0f'))",
            "y = -y if $ else y",
            "y = y + float($)",
            "y = y + torch.full((3,), $)",
        ],
        ["$.zero_()", "$.add_(True)", "$.copy_(y.sum() > 0)"],
    ),
    "layer": (
        [
            "nn.Linear(3, 3)",
            "nn.Dropout(0.3)",
            "nn.BatchNorm1d(3, eps=0.1)",
            "nn.LayerNorm(3, eps=0.1)",
            "nn.Sequential(nn.Linear(3, 3), nn.Dropout(0.5), nn.Tanh())",
            "nn.utils.parametrizations.spectral_norm(nn.Linear(3, 3))",
            "nn.utils.parametrizations.weight_norm(nn.Linear(3, 3))",
            "nn.Sequential(nn.Linear(3, 3), nn.RReLU(), nn.AlphaDropout(0.2), nn.PReLU())",
            "nn.GroupNorm(1, 3, eps=0.1)",
            "nn.GRUCell(3, 3)",
            "nn.Conv1d(4, 4, 3, padding=1)",
            "nn.InstanceNorm1d(4, eps=0.1, affine=True, track_running_stats=True)",
            *["mlp()"] * 3,
        ],
        [
            "y = $(y).reshape(4, 3)",
            "y = y + $(y).reshape(4, 3)",
            "$(y)",
            "was = $.training; $.eval(); y = $(y).reshape(4, 3); $.train(was)",
            "y = $(y).reshape(4, 3); descend($, y)",
            "y = y + sum(p.sum() for p in $.parameters())",
        ],
        [
            "$.eval()",
            "$.train(not $.training)",
            "$.p = 0.6",
            "$.requires_grad_(False)",
            "$.register_forward_hook(lambda layer, given, result: result / 2)",
            "$.forward = torch.sin",
            "for p in $.parameters(): p.data = 0.5 * p.data",
            "for p in $.parameters(): p.data = p.data.mT if p.shape == (3, 3) else p.data",
            "for p in $.parameters(): p.data.mul_(0.5)",
            "for p in $.parameters(): p.requires_grad and p.register_hook(lambda g: -g)",
            "if type($) is nn.Linear: $.weight = nn.Parameter(torch.rand(3, 3))",
            # Not spectral norm's unit vectors, whose halving makes rounding errors explode.
            "$.load_state_dict({k: v / (1 + (k[-2] != '_')) for k, v in $.state_dict().items()})",
        ],
    ),
    "generator": (
        ["np.random.default_rng(1)", "random.Random(2)", "np.random.RandomState(3)"],
        ["y = y + $.random()"],
        ["$.random()"],
    ),
    "torch generator": (
        ["torch.Generator().manual_seed(4)"],
        ["y = y + torch.rand(3, generator=$)"],
        ["$.manual_seed(5)"],
    ),
    "iterator": (
        ["itertools.count()", "iter(range(999))", "(n / 2 for n in range(999))"],
        ["y = y + next($) / 10", "for n in $:\n    y = y + n / 10\n    break"],
        ["next($)"],
    ),
}
WEIGHTS = [5, 1, 1, 2, 2, 6, 3, 7, 0.5, 0.3, 0.5]

STATELESS = [
    "y = y.tanh() + x",
    "y = y - y.mean(0)",
    "y = y + torch.randn_like(y)",
    "torch.rand(2)",
    "y = F.dropout(y, 0.25, self.training)",
    "y = y[torch.randperm(4)]",
    "y = y * scale",
    "y = y + self.weight; self.optimiser.minimise(y.square().mean()); y = y.detach()",
    "y = y + self.weight; self.optimiser.minimise(y.sin().sum()); y = y.detach()",
    "with torch.no_grad(): self.mean.lerp_(y.mean(0), 0.1)",
    "self.mean += y.detach().sum(0)",
    "y = y - self.mean",
]
RARE = [
    "y = y + np.random.rand()",
    "y = y + random.random()",
    "from random import gauss; y = y + gauss(0, 1)",
    "torch.manual_seed(7)",
    "x.mul_(0.5)",
    "self.history.append(y.detach().sum())",
    "y = y if y.sum() > 0 else -y",
    "y = y + y[y > 0].sum()",
    "try: y = y + y.sum().item()\nexcept Exception: pass",
    "try: torch.linalg.cholesky(x[:1, :1])\nexcept RuntimeError: y = y + 1",
    "self.stock.zero_grad(); (x + self.weight).square().sum().backward(); self.stock.step()",
    "(x + self.weight).sum().backward()",
]

TEMPLATE = """
def descend(layer, y):
    if weights := [p for p in layer.parameters() if p.requires_grad]:
        steps = torch.autograd.grad(y.sin().mean(), weights, materialize_grads=True)
        for weight, step in zip(weights, steps):
            weight.data.sub_(0.1 * step)

class Update(nn.Module):
    def __init__(self):
        global g0, g1, g2
        super().__init__()
        self.weight, self.history, self.late = nn.Parameter(torch.rand(3)), [], False
        self.register_buffer("mean", torch.zeros(3))
        self.optimiser = Adam(nn.ParameterList([self.weight]), 0.1, epsilon=0.1)
        self.unread, self.calls = np.random.default_rng(), 0
        self.stock = types.SimpleNamespace()
{setup}

    def learn(self, x, scale):
        global g0, g1, g2
        y, out = x + 0, dict()
{body}
        return out | dict(y=y.detach())

    def between(self, call):
        global g0, g1, g2
        y, self.calls = torch.ones(4, 3), call
{between}

    def values(self):
        return [{values}]
"""


def generate(seed):
    """The source of a module whose class `Update` learns in `learn`, and is changed in `between`."""
    rng = random.Random(seed)
    setup, body, between, values = [], [], [], []
    for number in range(rng.randint(1, 3)):
        make, read, assign = rng.choice(PLACES)
        (kind,) = rng.choices(list(KINDS), WEIGHTS)
        new, uses, changes = KINDS[kind]
        if kind in ("tensor", "scalar") and rng.random() < 0.4:
            make, read, assign = "self.register_buffer('a#', None)", "self.a#", None
        if kind == "function" and read == "self.c#":
            read = "Update.c#"  # or Python would bind it
        if kind == "function" and read.startswith(("self.a#", "getattr(self")):
            new = new[:-1]  # a module's place takes no function

        def written(text, number=number, read=read, assign=assign):
            if text.startswith("@"):
                text = (assign or "$ = @").replace("@", text[1:])
            return text.replace("$", read).replace("#", str(number))

        def change(new=new, changes=changes):
            return written(rng.choice([*changes, "@" + rng.choice(new)]))

        setup += [written(make), written("@" + rng.choice(new))]
        body += [written(use) for use in rng.choices(uses, k=rng.randint(1, 2))]
        body += [change()] if rng.random() < 0.25 else []
        for _ in range(rng.randint(0, 2)):
            when = rng.choice(["call == 1", "call == 2", "call == 3", "call % 2"])
            between.append(f"if {when}:\n{textwrap.indent(change(), '    ')}")
        values.append(written("$"))
    body += rng.sample(STATELESS, rng.randint(0, 2)) + rng.sample(RARE, rng.random() < 0.12)
    rng.shuffle(body)
    if any("self.stock" in line for line in body):
        setup.append("self.stock = torch.optim.SGD([self.weight], 0.1, momentum=0.5)")
    if rng.random() < 0.3:  # a branch that is first taken after the trace
        late = rng.randrange(len(body))
        body[late] = f"if self.late:\n{textwrap.indent(body[late], '    ')}"
        between.append(f"self.late = call >= {rng.randint(1, 3)}")
    if rng.random() < 0.1:
        between.append("self.train(call != 2)")
    blocks = {"setup": setup, "body": body, "between": between}
    parts = {name: textwrap.indent("\n".join(lines), " " * 8) for name, lines in blocks.items()}
    return PRELUDE + TEMPLATE.format(values=", ".join(values), **parts)


def snapshot(value):
    """All that can be seen of some state, as nested lists of float64 tensors and text."""
    if isinstance(value, torch.Tensor):
        gradient = [snapshot(value.grad)] if value.is_leaf else []
        return [str(value.dtype), value.detach().double().clone(), *gradient]
    if isinstance(value, nn.Module):
        state = [*value.parameters(), *value.buffers()]
        return [repr(value.training), snapshot(state), repr([t.requires_grad for t in state])]
    if isinstance(value, dict):
        return snapshot(list(value.items()))
    if isinstance(value, list | tuple | deque):
        return [snapshot(item) for item in value]
    if isinstance(value, torch.Generator):
        return repr(hash(value.get_state().numpy().tobytes()))
    if isinstance(value, np.ndarray):
        return snapshot(torch.tensor(value))
    return repr(value) if isinstance(value, int | float | str | np.number | None) else "other"


def outcome(seed, compiler):
    """What each call gives, and all state after it. An error of the program's own ends the list."""
    module = types.ModuleType("generated")
    module.__file__ = "generated.py"
    sys.modules["generated"] = module
    random.seed(seed), np.random.seed(seed), torch.manual_seed(seed)
    exec(compile(generate(seed), module.__file__, "exec"), vars(module))
    update, inputs, seen = module.Update(), np.random.default_rng(seed), []
    learn = compiler.wrap("update", update.learn, *[update] * (seed % 2))
    for call in range(CALLS):
        x = torch.tensor(inputs.normal(size=(4, 3)), dtype=torch.float32)
        try:
            update.between(call)
            result = learn(x, 1.5 if seed % 7 or call < 3 else -1)
        except Exception as error:
            return [*seen, type(error).__name__]
        draws = hash(random.getstate()), hash(np.random.get_state()[1].tobytes())
        state = update, update.values(), update.history, torch.default_generator, draws
        seen.append(snapshot([result, x, state, np.random.get_state()[2]]))
    return seen


def _assert_alike(tuned, eager):
    assert type(tuned) is type(eager), (tuned, eager)
    if isinstance(eager, torch.Tensor):
        torch.testing.assert_close(tuned, eager, atol=2e-4, rtol=2e-4, equal_nan=True)
    elif isinstance(eager, list):
        assert len(tuned) == len(eager), f"{tuned[-1:]} against {eager[-1:]}"[:200]
        for pair in zip(tuned, eager, strict=True):
            _assert_alike(*pair)
    else:
        assert tuned == eager, (tuned, eager)


def compare(seed, native=True):
    """Fails unless both paths agree. Gives how the program ran."""
    compiler = Compiler(True, required=True)
    compiler.native = native
    eager = outcome(seed, Compiler())
    try:
        _assert_alike(outcome(seed, compiler), eager)
    except AssertionError as error:
        source = generate(seed).partition("SimpleNamespace()\n        ")[2]
        raise AssertionError(f"program {seed}: {error}\n{source}") from error
    if isinstance(eager[-1], str):
        return "raised the same error"
    if not compiler.left_eager:
        return "tuned"
    return "tuned, then eager" if compiler.compiled else "eager"


if __name__ == "__main__":
    logging.disable()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    tally = Counter()
    for seed in range(*map(int, sys.argv[1:3])):
        try:
            tally[compare(seed, native="--inductor" not in sys.argv)] += 1
        except AssertionError as failure:
            tally["DIFFERED"] += 1
            print(failure, flush=True)
    print(dict(tally))
    sys.exit(tally["DIFFERED"] > 0)
