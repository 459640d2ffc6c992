"""Models whose posterior is known by quadrature or in closed form. No likelihood here comes from the package."""

from .base import Model
from .fields import anisotropic, gaps, mean_and_variance, rough, smooth, two_scales
from .replicates import correlated, counts, heavy_tails, logistic, many_means, regression, zero_inflated
from .series import cycle, cycle_with_gaps, high_level, long_memory, short_memory, volatility

__all__ = ["SEEN", "UNSEEN", "Model"]

SEEN = [
    *(rough, smooth, anisotropic, gaps),
    *(short_memory, high_level, cycle, cycle_with_gaps, volatility),
    *(heavy_tails, counts, logistic, correlated, many_means),
]
UNSEEN = [mean_and_variance, two_scales, long_memory, regression, zero_inflated]
"""These judge a change of the defaults once it is finished, and must play no part in choosing it."""
