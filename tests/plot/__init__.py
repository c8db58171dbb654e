"""Tests of `jt.plot`."""
