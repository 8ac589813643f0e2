"""The bundled wine data, and synthetic probabilities."""

from skordinal.datasets._synthetic import make_label_probabilities
from skordinal.datasets._wine import load_wine_quality

__all__ = ["load_wine_quality", "make_label_probabilities"]
