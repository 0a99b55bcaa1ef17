"""Linear algebra, sums over pairs, fixed points and parallel tasks, on plain arrays."""
