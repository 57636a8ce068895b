"""setup.cfg hides routine warnings from a run's summary, and must hide no others."""

import warnings

import pytest

from bridge import DataWarning

COPY = "__array__ implementation doesn't accept a copy keyword"


@pytest.mark.parametrize(
    ("message", "category", "module", "is_shown"),
    [
        (COPY, DeprecationWarning, "keras.src.backend", False),
        (COPY, DeprecationWarning, "site-packages/keras/src/backend", False),
        (COPY, DeprecationWarning, "squad_data.keras.model", True),
        (COPY, DeprecationWarning, "bridge.stream", True),
        ("something new", DeprecationWarning, "keras.src.backend", True),
        ("something new", UserWarning, "keras.src.backend", True),
        ("each epoch leaves out 3 of 19 training rows", DataWarning, __name__, False),
        ("something new", DataWarning, __name__, True),
    ],
)
def test_only_known_warnings_are_hidden(message, category, module, is_shown):
    with warnings.catch_warnings(record=True) as shown:
        warnings.warn_explicit(message, category, "file.py", 1, module)
    assert bool(shown) == is_shown
