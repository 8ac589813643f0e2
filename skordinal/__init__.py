"""The best decisions for your real metric, from any scikit-learn model."""

__version__ = "0.1.0"
