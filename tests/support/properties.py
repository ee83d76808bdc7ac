"""Hypothesis, seeded."""

from hypothesis import HealthCheck, settings

SEEDED = settings(
    derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
