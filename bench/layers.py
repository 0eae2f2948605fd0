#!/usr/bin/env python3
"""Times `graft bench layers` and the same layers in PyTorch, and prints the ratios."""

from collections.abc import Iterator

import trials
from networks import Network
from trials import Row, Setting, Trial

# The others are one library kernel each way, whether compiled or not.
WORTH_COMPILING = ("max_pool", "dropout")


def layer_trials(row: Row, gpu: bool) -> Iterator[Trial]:
    network = Network(row["workload"], row["shape"], row["layers"])
    settings = [Setting(gpu)]
    if len(network.shape) == 4:
        settings.append(Setting(gpu, channels_last=True))
    if network.layers.startswith(WORTH_COMPILING):
        settings.append(Setting(gpu, compiled=True))
    for setting in settings:
        yield Trial(network.workload, "PyTorch", "layer", setting, (network, row["backward"]))


def main() -> None:
    parser = trials.make_parser(__doc__)
    parser.add_argument("--workload", help="some of the layers, such as dense,conv2d")
    options, grafts = trials.start(parser)
    flags = [f"--workload={options.workload}"] if options.workload else []
    rows = [row for graft in grafts for row in graft.bench("layers", *flags)]
    latest = {row["workload"]: row for row in rows}
    wanted = [trial for row in latest.values() for trial in layer_trials(row, options.gpu)]
    trials.report(rows, trials.time_peers(wanted, options), options)


if __name__ == "__main__":
    main()
