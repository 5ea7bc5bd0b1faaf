"""Quality-diversity through AI feedback (Bradley and others 2023): a search for diverse, good texts or programs.

Importing this package loads neither torch nor the OpenAI client.
"""

from popl.language_models import (
    DEFAULT_JUDGE,
    DEFAULT_WRITER,
    LanguageModel,
    Prompt,
    Question,
    Reply,
    local_model,
    server_model,
)
from popl.qd._calibration import second_opinions
from popl.qd._crowd import crowd_picks
from popl.qd._evaluator import Evaluation
from popl.qd._explore import DEFAULT_BATCH, METHODS, explore
from popl.qd._export import create_pair_table, create_text_table, items_table, validate_export_path, write_table
from popl.qd._resume import ResumeState
from popl.qd._run import Bins, Point, Run, Text
from popl.qd._store import is_run_file, open_run
from popl.qd._task import Axis, Batched, Task
from popl.qd._task_file import list_presets, read_task

__all__ = [
    "DEFAULT_BATCH",
    "DEFAULT_JUDGE",
    "DEFAULT_WRITER",
    "METHODS",
    "Axis",
    "Batched",
    "Bins",
    "Evaluation",
    "LanguageModel",
    "Point",
    "Prompt",
    "Question",
    "Reply",
    "ResumeState",
    "Run",
    "Task",
    "Text",
    "create_pair_table",
    "create_text_table",
    "crowd_picks",
    "explore",
    "is_run_file",
    "items_table",
    "list_presets",
    "local_model",
    "open_run",
    "read_task",
    "second_opinions",
    "server_model",
    "validate_export_path",
    "write_table",
]
