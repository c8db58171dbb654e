"""Exact measures of a learner."""
