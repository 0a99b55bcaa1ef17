"""Null distributions of score statistics, and the p-values that they give.

`selection` decides how a linear hypothesis is tested, and `execution` does it.
"""
