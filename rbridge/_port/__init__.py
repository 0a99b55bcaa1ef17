"""The Python code for an audit's calls: the report's lines, and ``--emit-python``."""
