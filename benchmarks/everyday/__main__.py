"""Measure the default call: ``python -m benchmarks.everyday DATA_FOLDER``."""

import argparse
import warnings

import numpy as np

from benchmarks.everyday import cases
from benchmarks.everyday.measure import describe_mean, measure

# The variations run on every third table, as each table costs twelve fits of a model.
VARIATION_STEP = 3
N_GAPS = 5


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    names = list(cases.VARIATIONS)
    parser.add_argument("--variations", nargs="+", choices=names, default=names)
    args = parser.parse_args()
    # Rare classes and models that do not converge are part of what is measured.
    warnings.simplefilter("ignore")
    for variation in args.variations:
        step = 1 if variation == "file_order" else VARIATION_STEP
        results = {
            f"{case.name}, {name}": measure(case, base)
            for case in cases.load(args.folder, variation, step)
            for name, base in cases.BASES.items()
        }
        report(variation, results)


def report(variation, results):
    gains = np.array([result.gain for result in results.values()])
    claims = np.array([result.claimed for result in results.values()])
    harmed = [name for name, result in results.items() if result.is_harmed]
    print(
        f"\n== {variation}: {len(gains)} fits, gain {describe_mean(gains)}, claimed "
        f"{claims.mean():+.4f}, better in {np.sum(gains > 0)}, worse in "
        f"{np.sum(gains < 0)}, harmed in {len(harmed)}, worst {gains.min():+.3f}"
    )
    by_gap = sorted(results, key=lambda key: results[key].gain - results[key].claimed)
    for title, names in ("Harmed", harmed), ("Overclaimed", by_gap[:N_GAPS]):
        for name in names:
            result = results[name]
            print(
                f"{title}: {name}: gain {result.gain:+.3f} from {result.untuned:.3f}, "
                f"claimed {result.claimed:+.3f} from {result.baseline:.3f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
