import numpy as np
import polars as pl
import pytest


@pytest.fixture(scope="session")
def simulate_responses():
    def sample_responses(study, design, person_count=20, utilities=None, spread=0.0):
        """Logit answers, with versions in rotation. `utilities` has a list of mean level utilities by attribute."""
        rng, versions = np.random.default_rng(0), np.arange(person_count) % study.version_count
        shape, total_utilities = (study.version_count, -1, study.alternative_count), 0
        for name, levels in study.levels.items():
            codes = {str(level).lower(): index for index, level in enumerate(levels)}
            indices = np.reshape([codes[str(cell).lower()] for cell in design[name]], shape)[versions]
            by_person = rng.normal((utilities or {}).get(name, 0), spread / 2**0.5, (person_count, len(levels)))
            total_utilities = total_utilities + by_person[np.arange(person_count)[:, None, None], indices]
        offered_utilities = np.insert(total_utilities, 0, 0 if study.none_label else -np.inf, axis=-1)
        best = (offered_utilities + rng.gumbel(size=offered_utilities.shape)).argmax(axis=-1)
        is_best = np.arange(1, study.alternative_count + 1) == best[..., None]
        worst = np.where(is_best, -np.inf, rng.gumbel(size=total_utilities.shape) - total_utilities).argmax(axis=-1) + 1
        people, tasks = np.indices(best.shape).reshape(2, -1)
        keys = {"annotator": [f"r{person}" for person in people], "version": versions[people] + 1, "task": tasks + 1}
        return pl.DataFrame(keys | {"best": best.ravel(), "worst": worst.ravel() if study.is_maxdiff else None})

    return sample_responses
