"""Models whose posterior is known by quadrature or in closed form. No likelihood here comes from the package."""

from .base import Model
from .fields import anisotropic, gaps, mean_and_variance, rough, smooth, two_scales
from .replicates import counts, heavy_tails, many_means, regression, zero_inflated
from .series import cycle, long_memory, short_memory, volatility

__all__ = ["SEEN", "UNSEEN", "Model"]

SEEN = [rough, smooth, anisotropic, gaps, short_memory, cycle, volatility, heavy_tails, counts, many_means]
UNSEEN = [mean_and_variance, two_scales, long_memory, regression, zero_inflated]
"""These judge a change of the defaults once it is finished, and must play no part in choosing it."""
