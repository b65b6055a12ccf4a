import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def many():
    """Rows with these columns, each there 300 times. Every copy of a subject has its own id."""

    def repeat(columns, rows, copies=300):
        data = pd.DataFrame(rows * copies, columns=columns.split())
        if "id" in data:
            data["id"] += np.arange(copies).repeat(len(rows)).astype(str)
        return data

    return repeat


@pytest.fixture
def anyone():
    return pd.DataFrame(index=[0])
