"""Compare WKLoss with dlordinal's: equal values and gradients, then speed.

Run as ``python -m benchmarks.wkloss_speed``, after
``pip install --no-deps dlordinal==2.7.0``.
"""

import importlib.metadata
import importlib.util
import itertools
import time

import numpy as np
import torch

from skordinal.nn import WKLoss

# Rows, classes, calls per timing, timings, and the ratio to reach.
SIZES = [(256, 5, 20, 200, 1.3), (4096, 1000, 1, 11, 6.0)]


def load_peer():
    """Load dlordinal's one file, since its package imports torchvision."""
    distribution = importlib.metadata.distribution("dlordinal")
    path = distribution.locate_file("dlordinal/losses/wkloss.py")
    spec = importlib.util.spec_from_file_location("dlordinal_wkloss", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module.WKLoss, distribution.version


def make_batch(n_rows, n_classes, use_logits):
    target = torch.randint(n_classes, (n_rows,))
    logits = torch.randn(n_rows, n_classes)
    logits[torch.arange(n_rows), target] += 2
    return (logits if use_logits else logits.softmax(1)).requires_grad_(), target


def step(loss, input, target):
    input.grad = None
    value = loss(input, target)
    value.backward()
    return value, input.grad


def assert_equal(ours, theirs, input, target):
    value, gradient = step(ours, input, target)
    peer_value, peer_gradient = step(theirs, input, target)
    torch.testing.assert_close(value, peer_value, rtol=1e-5, atol=1e-6)
    tolerance = 1e-5 * peer_gradient.abs().max().item()
    torch.testing.assert_close(gradient, peer_gradient, rtol=0, atol=tolerance)


def check_settings(peer):
    """Assert equality under every shared setting, and return how many there are."""
    flags = [False, True]
    settings = list(
        itertools.product(
            [2, 5, 100], ["linear", "quadratic"], flags, [1e-10, 0.5], *[flags] * 3
        )
    )
    for n_classes, penalty, weighted, epsilon, logits, logarithm, soft in settings:
        weight = torch.rand(n_classes) + 0.1 if weighted else None
        arguments = n_classes, penalty, weight, epsilon, logits, logarithm
        input, target = make_batch(64, n_classes, logits)
        if soft:
            target = torch.randn(64, n_classes).softmax(1)
        assert_equal(WKLoss(*arguments), peer(*arguments), input, target)
    return len(settings)


def seconds_per_call(loss, input, target, n_calls):
    start = time.process_time()
    for _ in range(n_calls):
        step(loss, input, target)
    return (time.process_time() - start) / n_calls


def main():
    torch.set_num_threads(1)
    torch.manual_seed(0)
    peer, version = load_peer()
    print(f"torch {torch.__version__}, dlordinal {version}, one thread, CPU time")
    print(f"Values and gradients are equal under {check_settings(peer)} settings.\n")
    print("batch        input          dlordinal ms  skordinal ms  ratio (quartiles)")
    for size, use_logits in itertools.product(SIZES, [False, True]):
        n_rows, n_classes, n_calls, n_timings, goal = size
        batch = make_batch(n_rows, n_classes, use_logits)
        losses = [cls(n_classes, use_logits=use_logits) for cls in (peer, WKLoss)]
        assert_equal(*losses[::-1], *batch)
        # Alternated, so that a change in load hits both sides of each ratio.
        times = np.array(
            [
                [seconds_per_call(loss, *batch, n_calls) for loss in losses]
                for _ in range(n_timings)
            ]
        )
        theirs, ours = 1000 * np.median(times, axis=0)
        low, ratio, high = np.percentile(times[:, 0] / times[:, 1], [25, 50, 75])
        print(
            f"{f'{n_rows} x {n_classes}':13}"
            f"{'logits' if use_logits else 'probabilities':15}"
            f"{theirs:12.3f}{ours:14.3f}  {ratio:5.2f} ({low:.2f} to {high:.2f}), "
            f"goal {goal}: {'met' if ratio >= goal else 'missed'}"
        )


if __name__ == "__main__":
    main()
