"""The linear model on scores: standardization, fit, statistic and sandwich."""
