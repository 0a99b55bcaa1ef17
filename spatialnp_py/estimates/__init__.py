"""Scores, and the locations, shapes and scatters that they define."""
