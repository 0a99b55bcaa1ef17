"""Simulation studies. Each has a `main(argv)`; ``python -m parity study`` runs it."""
