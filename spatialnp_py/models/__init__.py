"""Estimators with scikit-learn's interface. Import them from `spatialnp_py`."""
