"""The mechanisms, a file for each, with the named learners that are built on it."""
