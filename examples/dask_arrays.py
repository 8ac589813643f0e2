"""
Probabilities in a Dask array
=============================

Each step sends one rule to the chunks and gets their counts back. This uses Dask's
threads and synthetic probabilities; with a ``distributed.Client`` open, the same code
runs on its cluster.
"""

import dask.array as da
import numpy as np

from skordinal.datasets import make_label_probabilities
from skordinal.frank_wolfe import find_classifier_optimizing_macro_f1_score_using_fw

y_true, y_proba = make_label_probabilities(200_000, 50, random_state=0)
lazy_true, lazy_proba = (
    da.from_array(a, chunks=(25_000, -1)) for a in (y_true, y_proba)
)

settings = {"k": 3, "init_classifier": "top", "alpha_search_algo": "brent"}
rule, meta = find_classifier_optimizing_macro_f1_score_using_fw(
    lazy_true, lazy_proba, return_meta=True, **settings
)
print(f"Macro-F1 at 3: {meta['utilities'][0]:.3f} -> {meta['utilities'][-1]:.3f}")

# %%
# Predictions are lazy, and equal those made in memory.
decisions = rule.predict(lazy_proba, seed=0)
in_memory = find_classifier_optimizing_macro_f1_score_using_fw(
    y_true, y_proba, **settings
)
print(decisions)
print(np.array_equal(decisions.compute(), in_memory.predict(y_proba, seed=0)))
