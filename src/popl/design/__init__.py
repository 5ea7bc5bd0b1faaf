"""Design conjoint and MaxDiff studies, and join their answers to the design."""

from popl.design._information import compute_d_error
from popl.design._precision import SAMPLE_SIZES, predict_standard_errors
from popl.design._reading import read_specification
from popl.design._specification import ProfileQuestion, StudySpecification
from popl.design._tables import create_answer_table, generate_design, mark_none_option

__all__ = [
    "SAMPLE_SIZES",
    "ProfileQuestion",
    "StudySpecification",
    "compute_d_error",
    "create_answer_table",
    "generate_design",
    "mark_none_option",
    "predict_standard_errors",
    "read_specification",
]
