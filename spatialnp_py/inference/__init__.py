"""Tests, their p-values and confidence regions. Import them from `spatialnp_py`."""
