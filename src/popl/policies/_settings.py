"""Each method's options and their defaults."""

from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np

from popl.support import InputError, require_count


@dataclass(frozen=True)
class Settings:
    size: int  # the number of members
    generations: int  # for CPL, rounds of five gradient steps; 0 selects the default of `fit`
    policies: int = 24  # the default method's slate size
    batch_size: int = 512  # comparisons in a step
    step: float = 1  # the initial step size; for `paper`, the standard deviation of a mutation
    beta: float = 2.5  # log-odds per unit of difference between two segments' scores
    radius: float = 16  # the maximum norm of a member's offset from the clone
    spread: float = 1  # the initial norm of that offset
    imitation: float = 0  # the weight of the chosen segments' own log-probability
    bias: float = 1  # CPL's lambda, the weight of the rejected segment
    seconds: float | None = None  # the CPU time to train for, instead of `generations`


DEFAULTS = {
    "popl": Settings(size=500, generations=0),
    "paper": Settings(size=500, generations=1000, batch_size=64, step=0.2, beta=1),
    "cpl": Settings(size=1, generations=30, spread=0, bias=0.5),
    "multi-cpl": Settings(size=128, generations=10, batch_size=32, bias=0.5),
}

_CPL_OPTIONS = "generations", "batch_size", "step", "beta", "radius", "spread", "imitation", "bias", "seconds"
_OPTIONS_BY_METHOD = {
    "popl": ("size", "generations", "policies", "radius"),
    "paper": ("size", "generations", "batch_size", "step", "beta"),
    "cpl": _CPL_OPTIONS,
    "multi-cpl": ("size", *_CPL_OPTIONS),
}
_MAX_COUNTS = {"size": 10_000, "policies": 64, "generations": None, "batch_size": 100_000}


def create_settings(method: str, options: dict[str, Any]) -> Settings:
    if method not in DEFAULTS:
        raise InputError(f"method must be one of {', '.join(DEFAULTS)}, not {method!r}.")
    option_names = _OPTIONS_BY_METHOD[method]
    for name, value in options.items():
        if name not in option_names:
            raise InputError(f"The method {method} has no option {name}. It has {', '.join(option_names)}.")
        allows_zero = name in ("spread", "imitation", "bias")
        if name in _MAX_COUNTS:
            require_count(name, value, maximum=_MAX_COUNTS[name])
        elif not (isinstance(value, Real) and (0 < float(value) < np.inf or (allows_zero and value == 0))):
            raise InputError(f"{name} must be a positive number{' or 0' * allows_zero}, not {value!r}.")
    return replace(DEFAULTS[method], **options)
