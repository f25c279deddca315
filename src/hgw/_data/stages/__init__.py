"""Cohorts, and the results that compare their conditions."""
