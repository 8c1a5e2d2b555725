import pytest


@pytest.fixture
def blank_figures(monkeypatch):
    """Save figures without rendering them, which is much of a small command's time."""
    monkeypatch.setattr("matplotlib.figure.Figure.draw", lambda *_: None)
