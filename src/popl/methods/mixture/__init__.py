"""The default method: a hierarchical logit whose people come from a mixture of factor analysers, fitted by MCMC."""

from popl.methods.mixture._fit import fit_mixture
from popl.methods.mixture._monitoring import has_converged

__all__ = ["fit_mixture", "has_converged"]
