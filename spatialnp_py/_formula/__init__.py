"""R-style model formulas: parsing, evaluation and model matrices."""
