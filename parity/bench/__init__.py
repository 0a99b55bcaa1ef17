"""The benchmark: ``python -m parity bench``."""

# In the order of a run, which puts the README's figures first.
SECTIONS = (
    "large", "small", "scripts", "waits", "first-calls", "jobs", "scaling", "tenfold",
    "peers", "cluster", "difficult",
)  # fmt: skip
