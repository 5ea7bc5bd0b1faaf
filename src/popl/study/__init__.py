"""The studies behind `popl ask`: their questions, sessions, moderation, refits and answer store."""

from popl.study._adaptive_study import AdaptiveStudy
from popl.study._designed_study import DesignedStudy
from popl.study._export import Export
from popl.study._fitting import MODEL_FILE
from popl.study._refit import RefitScheduler
from popl.study._session import Session
from popl.study._store import AnswerStore
from popl.study._study import Study
from popl.study._terminal import run_session
from popl.study._terminal_display import print_summary

__all__ = [
    "MODEL_FILE",
    "AdaptiveStudy",
    "AnswerStore",
    "DesignedStudy",
    "Export",
    "RefitScheduler",
    "Session",
    "Study",
    "print_summary",
    "run_session",
]
