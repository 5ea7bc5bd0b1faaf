"""Learn a population of rewards or policies from people who disagree."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from popl.support import InputError

if TYPE_CHECKING:
    from popl._load import load
    from popl.evaluation import evaluate
    from popl.evolution import lexicase
    from popl.methods import fit
    from popl.population import Population, compute_marginal_means
    from popl.preferences import Preferences, read_preferences

__all__ = [
    "InputError",
    "Population",
    "Preferences",
    "compute_marginal_means",
    "evaluate",
    "fit",
    "lexicase",
    "load",
    "read_preferences",
]

# Imported on first use, so that `import popl` and `popl --help` load no numpy.
_MODULES_BY_NAME = {
    "Population": "popl.population",
    "Preferences": "popl.preferences",
    "compute_marginal_means": "popl.population",
    "evaluate": "popl.evaluation",
    "fit": "popl.methods",
    "lexicase": "popl.evolution",
    "load": "popl._load",
    "read_preferences": "popl.preferences",
}


def __getattr__(name: str) -> Any:
    if name in _MODULES_BY_NAME:
        return getattr(import_module(_MODULES_BY_NAME[name]), name)
    if name.isalpha() and find_spec(f"popl.{name}"):
        return import_module(f"popl.{name}")
    raise AttributeError(f"module 'popl' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
