"""Tests of `jt.stats`."""
