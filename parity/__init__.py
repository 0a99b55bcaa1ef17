"""The table of R and Python calls that must agree, and the tools that run it."""
