"""The slow work on a study's answers, which runs in a worker process: fits, the report and drafts."""

from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from popl.evaluation.simulated import SimulatedCrowd
from popl.methods import fit
from popl.population import Population
from popl.preferences import Preferences
from popl.study._dataset import Analysis, Dataset
from popl.study._predictor import warm_up_personalization
from popl.study._settings import Settings
from popl.study._store import AnswerStore
from popl.support import InputError, create_temporary_directory

MODEL_FILE = "crowd.popl"
_EVALUATION_COUNT, _SEED_TEXT_COUNT = 60, 12


class Refit(NamedTuple):
    analysis: Analysis
    careless_probabilities: dict[str, float]  # by name


@dataclass(frozen=True)
class FitWorker:
    """Pickled for each call. With `saves_model`, each refit is written into `directory`."""

    directory: Path
    dataset: Dataset
    settings: Settings
    saves_model: bool

    def warm_up(self) -> None:
        """Compile or load the kernels of `refit`."""
        warm_up_personalization()
        rng = np.random.default_rng(0)
        fit(SimulatedCrowd.draw([1], rng, people=4, features=2).sample_answers(2, rng), size=10, generations=1)

    def refit(self) -> Refit | None:
        """Export the answers and fit them. None if no answer counts."""
        with closing(AnswerStore(self.directory)) as store:
            self.dataset.export_tables(store, with_items=False)
            prefs = self.dataset.load_preferences(store, has_texts=bool(self.settings.encoder))
        if prefs is None:
            if self.saves_model:
                (self.directory / MODEL_FILE).unlink(missing_ok=True)
            return None
        crowd = fit(prefs, encoder=self.settings.encoder or None)
        if self.saves_model:
            crowd.save(self.directory / MODEL_FILE)
        careless_probabilities = dict(crowd.people(prefs).table.select("annotator", "careless").iter_rows())
        return Refit(self.dataset.analyze_fit(crowd, prefs), careless_probabilities)

    def create_file(self, name: str) -> bytes:
        """The model if `name` is MODEL_FILE, and otherwise the report, from all answers that count."""
        from popl.report import write_report

        crowd, prefs = self._fit_answers(has_texts=bool(self.settings.encoder))
        with create_temporary_directory(self.directory) as temporary_directory:
            path = temporary_directory / name
            if name == MODEL_FILE:
                crowd.save(path)
            else:
                write_report(crowd, prefs, path, title=self.settings.title or None)
            return path.read_bytes()

    def write_drafts(self, writer: str | None, judge: str | None, seed: int) -> list[str]:
        """Texts that `explore` predicts to be common ground or a camp's favourite, the best first."""
        from popl import qd

        crowd, prefs = self._fit_answers(has_texts=True)
        labels, prompts = prefs.items.list_labels(), prefs.items.prompts
        fairest_rows = np.argsort(-crowd.score(prefs.items, "fair"))[:_SEED_TEXT_COUNT]
        topic = self.settings.title or self.settings.question
        task = qd.Task(
            write=f'a short idea for the survey "{topic}"' if topic else "a short idea like these",
            quality=f'Is this a clear idea about "{topic}"?' if topic else "Is this a clear idea?",
            seeds=tuple(labels[row] for row in fairest_rows if labels[row].strip()),
            max_tokens=50,
            prompt=prompts[0] if prompts is not None and isinstance(prompts[0], str) and prompts[0] else None,
        )
        models = {"writer": writer or qd.DEFAULT_WRITER, "judge": judge or qd.DEFAULT_JUDGE}
        run = qd.explore(task, None, evaluations=_EVALUATION_COUNT, crowd=crowd, seed=seed, **models)  # type: ignore[arg-type]
        drafts = [*qd.crowd_picks(run).values(), *sorted(run.elites, key=lambda elite: -(elite.quality or 0))]
        return list(dict.fromkeys(draft.text for draft in drafts))

    def _fit_answers(self, *, has_texts: bool) -> tuple[Population, Preferences]:
        with closing(AnswerStore(self.directory)) as store:
            prefs = self.dataset.load_preferences(store, has_texts=has_texts)
        if prefs is None:
            raise InputError("There are no answers yet.")
        return fit(prefs, encoder=self.settings.encoder or None), prefs
