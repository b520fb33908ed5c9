"""The distributions of the response, each with its link."""

from streamreg.families import binomial, gaussian, poisson
from streamreg.families.family import Family

GAUSSIAN = gaussian.Gaussian()

_REGISTERED: list[Family] = [
    GAUSSIAN,
    binomial.Binomial(),
    poisson.Poisson(),
]
FAMILIES = {family.name: family for family in _REGISTERED}
