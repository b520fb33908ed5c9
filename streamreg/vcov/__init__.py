"""The covariance estimators."""

from streamreg.vcov import clustered, covariance, heteroskedastic
from streamreg.vcov.covariance import Covariance

_REGISTERED: list[Covariance] = [
    covariance.Classical(),
    heteroskedastic.HC0(),
    heteroskedastic.HC1(),
    heteroskedastic.HC2(),
    heteroskedastic.HC3(),
    clustered.Clustered(),
]
COVARIANCES = {each.name: each for each in _REGISTERED}
