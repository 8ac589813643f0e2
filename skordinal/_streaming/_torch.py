"""A block of rows that stays on an accelerator."""

import numpy as np
import torch

from skordinal._data._containers import is_tensor, to_host
from skordinal._data._types import Array, Foreign
from skordinal._data._validation import as_mask
from skordinal._kernels._gains import FIRST_RULE, Gains
from skordinal._streaming._probabilities import check_probabilities


class TorchBlock:
    """A `DenseBlock` that works with torch operations, on the tensor's device."""

    def __init__(self, proba: Foreign) -> None:
        self._proba: torch.Tensor = proba.detach()

    def check(self) -> None:
        """Raise unless every value is a probability."""
        if self._proba.is_complex():
            raise ValueError(
                f"y_proba must hold real numbers: got dtype {self._proba.dtype}"
            )
        if not ((self._proba >= 0) & (self._proba <= 1)).all():
            check_probabilities(to_host(self._proba.cpu().double()), "y_proba")

    def label(self, truth: Foreign, weights: Array | None) -> None:
        """Keep the true labels and the rows' weights on the device."""
        if not is_tensor(truth) or ((truth != 0) & (truth != 1)).any():
            truth = torch.tensor(as_mask(to_host(truth, "y_true"), "y_true"))
        self._truth = truth.to(self._proba.device) == 1
        self._weights = None
        if weights is not None:
            # They are `exact_weights`, so whole numbers. Apple's MPS has no float64.
            self._weights = self._tensor(weights.astype(np.int64))[:, None]

    def positives(self, expected: bool) -> Array:
        """Return each label's observed positives."""
        return self._sums(self._truth)

    def count(self, gains: Gains | Array, expected: bool) -> Array:
        """Return each label's decisions and hits."""
        assert isinstance(gains, Gains)
        chosen = self._select(gains, FIRST_RULE)
        return self._sums(chosen, chosen & self._truth)

    def decide_into(
        self, gains: Gains, which: Array, out: torch.Tensor, check: bool = False
    ) -> None:
        """Write the decisions to ``out``."""
        if check:
            self.check()
        out.copy_(self._select(gains, which))

    def _select(self, gains: Gains, which: Array) -> torch.Tensor:
        """Return a mask of the chosen cells. Ties go to the lower index."""
        rules = self._tensor(which) if len(which) else slice(1)
        a = self._tensor(gains.a)[rules]
        b = self._tensor(gains.b)[rules]
        gain = self._proba.to(a.dtype) * a + b
        wanted = gain >= self._tensor(gains.cut)[rules, None]
        if gains.k == 0:
            return wanted
        sizes = wanted.sum(dim=1, keepdim=True).clamp(gains.fewest, gains.most)
        # torch.topk breaks ties as it likes, so only the last value taken is used.
        last = gain.topk(gains.most, dim=1).values.gather(1, (sizes - 1).clamp(min=0))
        above = gain > last
        tied = gain == last
        room = sizes - above.sum(dim=1, keepdim=True)
        return above | (tied & (tied.cumsum(dim=1) <= room))

    def _tensor(self, array: Array) -> torch.Tensor:
        return torch.tensor(array, device=self._proba.device)

    def _sums(self, *masks: torch.Tensor) -> Array:
        """Return each mask's weighted column sums, on the host."""
        cells = masks if self._weights is None else [m * self._weights for m in masks]
        sums = torch.stack([values.sum(dim=0) for values in cells])
        return sums.cpu().numpy().astype(np.float64)
