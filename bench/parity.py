#!/usr/bin/env python3
"""Compares Graft with PyTorch: every layer, loss, optimizer and schedule, and whole trainings."""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path

import parity_layers
import parity_networks
import parity_training
import torch
from binding import Device

TOLERANCE = 1e-5
LIMITS = {"layers": TOLERANCE, "training": TOLERANCE, "weights": 2.5, "networks": TOLERANCE}


def errors(comparisons: Iterator[parity_layers.Comparison]) -> Iterator[tuple[str, float]]:
    """The largest error in any tensor, as a share of that tensor's largest value."""
    for name, pairs in comparisons:
        assert all(ours.shape == exact.shape for ours, exact in pairs), name
        shares = [(a - b).abs().max() / b.abs().max().clamp(min=1e-30) for a, b in pairs]
        yield name, float(torch.stack(shares).max())


def measure(part: str, build: Path, name: str, seed: int) -> Iterator[tuple[str, float]]:
    if part == "networks":
        return parity_networks.distances(str(build / "graft"), name, seed)
    device = Device(build / "libgraft.so", name)
    if part == "weights":
        return parity_layers.starting_weights(device)
    return errors((parity_layers if part == "layers" else parity_training).comparisons(device))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(LIMITS)}; default all")
    parser.add_argument("--build", default=Path(__file__).parents[1] / "build", type=Path)
    parser.add_argument("--device", nargs="+", default=["cpu"])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--quiet", action="store_true", help="print only failures and totals")
    options = parser.parse_args()
    if set(options.parts) - set(LIMITS):
        parser.error(f"the parts are {', '.join(LIMITS)}")
    failed = 0
    for device in options.device:
        for part in options.parts or LIMITS:
            torch.manual_seed(options.seed)
            figures = []
            for name, figure in measure(part, options.build.resolve(), device, options.seed):
                figures.append(figure)
                passed = figure <= LIMITS[part]
                failed += not passed
                if not (passed and options.quiet):
                    print(f"{'ok' if passed else 'FAILED':<7}{figure:8.1e}  {name}", flush=True)
            worst = f"the worst {max(figures):.1e}, the limit {LIMITS[part]:g}"
            print(f"{device} {part}: {len(figures)} cases, {worst}")
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
