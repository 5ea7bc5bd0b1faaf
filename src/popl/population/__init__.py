"""What a fitted population answers: scores, predictions, personalization, questions, camps and the analyst's tables."""

from popl.population._acquisition import NoQuestionsLeft, Questions, compute_normal_information
from popl.population._answers import Answers, encode_compared_items
from popl.population._audit import run_audit_trials, summarize_audit
from popl.population._camps import Camp, Camps
from popl.population._clustering import Clustering, cluster_points, compute_principal_components, normalize_rows
from popl.population._covariates import MIN_GROUP_SIZE, Covariates, tabulate_profiles
from popl.population._descriptions import describe_text_effects
from popl.population._effects import Contrasts
from popl.population._evidence import MIN_CROWD_SIZE, has_enough_answers, is_established
from popl.population._fair_pick import FairPick
from popl.population._fairness import RewardNormalization, check_scoring, compute_fair_draws, compute_quantiles
from popl.population._groups import GroupClassifier, is_large_group
from popl.population._marginal_means import compute_marginal_means
from popl.population._market import find_name_column
from popl.population._market_export import export_market
from popl.population._members import PROBIT_FACTOR, Loadings, Members, ResidualPrior, create_noise_axes
from popl.population._people import People
from popl.population._personalization import Personalizer
from popl.population._population import Population, deserialize_people
from popl.population._posterior import MIXTURE_FIELDS, Z_95, Posterior
from popl.population._preference_split import PreferenceSplit
from popl.population._product_search import find_price_names
from popl.population._product_space import ProductSpace
from popl.population._subsets import select_slate
from popl.population._sweep_plot import FIGURE_CREATOR

__all__ = [
    "FIGURE_CREATOR",
    "MIN_CROWD_SIZE",
    "MIN_GROUP_SIZE",
    "MIXTURE_FIELDS",
    "PROBIT_FACTOR",
    "Z_95",
    "Answers",
    "Camp",
    "Camps",
    "Clustering",
    "Contrasts",
    "Covariates",
    "FairPick",
    "GroupClassifier",
    "Loadings",
    "Members",
    "NoQuestionsLeft",
    "People",
    "Personalizer",
    "Population",
    "Posterior",
    "PreferenceSplit",
    "ProductSpace",
    "Questions",
    "ResidualPrior",
    "RewardNormalization",
    "check_scoring",
    "cluster_points",
    "compute_fair_draws",
    "compute_marginal_means",
    "compute_normal_information",
    "compute_principal_components",
    "compute_quantiles",
    "create_noise_axes",
    "describe_text_effects",
    "deserialize_people",
    "encode_compared_items",
    "export_market",
    "find_name_column",
    "find_price_names",
    "has_enough_answers",
    "is_established",
    "is_large_group",
    "normalize_rows",
    "run_audit_trials",
    "select_slate",
    "summarize_audit",
    "tabulate_profiles",
]
