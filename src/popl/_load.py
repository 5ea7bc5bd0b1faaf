"""Load a model file of any kind."""

from pkgutil import resolve_name
from typing import Any

from popl._upgrade import upgrade_model
from popl.support import InputError, PathLike
from popl.support.model_file import StoredModel, read_model

# A file selects its deserializer from this table, so it cannot name arbitrary code.
_DESERIALIZERS = {
    "population": "popl.population:Population.deserialize",
    "people": "popl.population:deserialize_people",
    "dpl": "popl.methods.dpl:DistributionalReward.deserialize",
    "policies": "popl.policies:PolicyPopulation.deserialize",
}


def load(path: PathLike, **options: Any) -> Any:
    """Load a model file that `save` wrote. No code in the file is executed.

    Args:
        path: The model file.
        options: For texts, `encoder` (a directory that has moved, or your function), a rubric's `judge`, and
            `TextEncoder`'s `trust_remote_code`, `precision`, `device`, `batch_tokens`, `cache` and `ray`. For policies
            on your own network, `trunk`.

    Returns:
        A `Population`, `People`, `PolicyPopulation` or DPL model.
    """
    return deserialize_model(read_model(path), path, **options)


def deserialize_model(stored: StoredModel, path: PathLike, **options: Any) -> Any:
    """Upgrade `stored` to the current format and construct its model. `path` is for error messages."""
    if stored.kind not in _DESERIALIZERS:
        raise InputError(f"{path} has the unsupported model kind {stored.kind!r}. Upgrade popl.")
    try:
        return resolve_name(_DESERIALIZERS[stored.kind])(upgrade_model(stored), **options)
    except InputError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise InputError(f"{path} is damaged ({error}). Copy it again, or fit the model again.") from error
