"""The tables published in the papers."""

from pathlib import Path

import pandas as pd


def load_published_table(name: str) -> pd.DataFrame:
    """Load a table at its published precision."""
    return pd.read_csv(Path(__file__).with_name(f"printed_{name}.csv"), comment="#")
