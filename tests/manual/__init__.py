"""Tests that run the manual and the examples."""
