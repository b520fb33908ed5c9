"""The covariance estimators."""
