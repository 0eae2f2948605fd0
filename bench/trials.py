"""What the comparisons share: the timing rule, the peers' processes, and the table of ratios."""

import argparse
import importlib
import json
import multiprocessing
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any

ROUNDS = 5
MODULES = {"PyTorch": "peer_torch", "JAX": "peer_jax"}

Row = dict[str, Any]
PeerTimes = dict[str, dict[str, float]]  # by workload, and then by the peer's variant


def step_microseconds(
    run: Callable[[], object], wait: Callable[[], object], steps: int, least: float = 0.08
) -> float:
    """The median of five rounds after a warm-up. One call of `run` takes `steps` steps, and a
    round at least `least` seconds."""

    def seconds(calls: int) -> float:
        start = time.perf_counter()
        for _ in range(calls):
            run()
        wait()
        return time.perf_counter() - start

    seconds(1)
    calls = 1
    while seconds(calls) < least:
        calls *= 2
    return statistics.median(seconds(calls) for _ in range(ROUNDS)) / calls / steps * 1e6


@dataclass(frozen=True)
class Setting:
    gpu: bool
    compiled: bool = False
    channels_last: bool = False
    precision: str = "float32"  # or tf32, or bfloat16
    purpose: str = "time"  # or compile, or memory


@dataclass(frozen=True)
class Trial:
    """A call of a function in a peer's module, which takes the setting first."""

    workload: str
    peer: str
    function: str
    setting: Setting
    arguments: tuple[Any, ...]
    remark: str = ""

    def name(self) -> str:
        words = [
            self.peer,
            "compiled" * self.setting.compiled,
            "channels-last" * self.setting.channels_last,
            self.setting.precision * (self.setting.precision != "float32"),
            self.remark,
        ]
        return " ".join(word for word in words if word)

    def perform(self) -> Any:
        function = getattr(importlib.import_module(MODULES[self.peer]), self.function)
        return function(self.setting, *self.arguments)


def processes(count: int) -> ProcessPoolExecutor:
    return ProcessPoolExecutor(count, multiprocessing.get_context("spawn"))


def note(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def compile_ahead(trials: list[Trial]) -> None:
    """Fills torch.compile's cache on all cores. A failure shows later, in the trial itself."""
    compiled = [trial for trial in trials if trial.setting.compiled]
    cores = len(os.sched_getaffinity(0))
    if not compiled or cores < 4:
        return
    start = time.perf_counter()
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = str(-(-cores // len(compiled)))
    with processes(min(cores, len(compiled))) as pool:
        for trial in compiled:
            pool.submit(replace(trial, setting=replace(trial.setting, purpose="compile")).perform)
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
    note(f"compiled {len(compiled)} trials in {time.perf_counter() - start:.0f} s")


def perform_all(trials: list[Trial]) -> Iterator[tuple[Trial, Any]]:
    """Each peer has a process of its own, so that no thread pool or memory lingers, and gets a new
    one after a failure, which may have spoilt its CUDA context."""
    for peer in MODULES:
        waiting = [trial for trial in trials if trial.peer == peer]
        while waiting:
            with processes(1) as process:
                try:
                    while waiting:
                        trial = waiting.pop(0)
                        yield trial, process.submit(trial.perform).result()
                except Exception as failure:
                    note(f"FAILED {trial.workload}, {trial.name()}: {failure!r:.400}")


def time_peers(trials: list[Trial], options: argparse.Namespace) -> PeerTimes:
    trials = [
        trial
        for trial in trials
        if trial.peer in options.peers and not (options.quick and trial.setting.compiled)
    ]
    compile_ahead(trials)
    times: PeerTimes = {}
    for trial, us in perform_all(trials):
        note(f"{us:12.1f} us  {trial.workload}, {trial.name()}")
        times.setdefault(trial.workload, {})[trial.name()] = us
    return times


@dataclass(frozen=True)
class Graft:
    """One build, device and config."""

    name: str
    program: str
    device: str
    config: str | None

    def command(self, benchmark: str, *flags: str) -> list[str]:
        config = ["--config", self.config] if self.config else []
        chosen = ["--device", self.device, *config]
        return [self.program, "bench", benchmark, "--json", "--quiet", *chosen, *flags]

    def bench(self, benchmark: str, *flags: str) -> list[Row]:
        """No rows after a failure, whose message Graft prints."""
        result = subprocess.run(self.command(benchmark, *flags), stdout=subprocess.PIPE)
        if result.returncode:
            note(f"FAILED {self.name}: bench {benchmark} ended with status {result.returncode}")
            return []
        rows = [row | {"column": self.name} for row in json.loads(result.stdout)]
        for row in rows:
            threads = f" with threads = {row['threads']}" if "threads" in row else ""
            note(f"{row['us']:12.1f} us  {row['workload']}, {self.name}{threads}")
        return [row for row in rows if "threads" not in row]


def make_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    build = str(Path(__file__).parents[1] / "build/graft")
    parser.add_argument("--graft", nargs="+", default=[build], help="builds, each timed")
    parser.add_argument("--device", nargs="+", default=["cpu"], help="cpu, or plugins of one GPU")
    parser.add_argument("--config", nargs="+", default=[None], help="Graft's configs, each timed")
    parser.add_argument("--peers", nargs="*", default=list(MODULES), choices=list(MODULES))
    parser.add_argument("--quick", action="store_true", help="leave out the slowest to compile")
    parser.add_argument("--json", metavar="FILE", help="also write the results, for chart.py")
    return parser


def start(parser: argparse.ArgumentParser) -> tuple[argparse.Namespace, list[Graft]]:
    """Sets `gpu` among the options."""
    options = parser.parse_args()
    gpus = {not device.startswith("cpu") for device in options.device}
    if len(gpus) > 1:
        parser.error("compare the CPU and a GPU in separate runs")
    options.gpu = gpus.pop()
    for variable in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        os.environ.pop(variable, None)
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    grafts = []
    for program, device, config in product(options.graft, options.device, options.config):
        words = [device, Path(program).parent.name * (len(options.graft) > 1), config]
        grafts.append(Graft(" ".join(word for word in words if word), program, device, config))
    return options, grafts


def fastest(times: dict[str, float], peer: str) -> str:
    found = [us for name, us in times.items() if name.startswith(peer)]
    return f"{min(found):11.1f}" if found else f"{'':11}"


def report(rows: list[Row], peers: PeerTimes, options: argparse.Namespace) -> None:
    """A ratio is the fastest peer's time over Graft's."""
    if not rows:
        sys.exit("Graft measured nothing")
    width = max(len(row["workload"]) for row in rows) + 1
    for column in dict.fromkeys(row["column"] for row in rows):
        print(f"\n{column}\n{'us':{width}}{'Graft':>11}{'PyTorch':>11}{'JAX':>11}{'ratio':>8}")
        own = [row for row in rows if row["column"] == column]
        for row in own:
            times = row["peers"] = peers.get(row["workload"], {})
            line = f"{row['workload']:{width}}{row['us']:11.1f}"
            if times:
                best = min(times, key=times.__getitem__)
                row["ratio"] = times[best] / row["us"]
                line += "".join(fastest(times, peer) for peer in MODULES)
                line += f"{row['ratio']:7.2f}x  {best}"
            print(line)
        if ratios := [row["ratio"] for row in own if "ratio" in row]:
            print(f"geometric mean {statistics.geometric_mean(ratios):.2f}x", flush=True)
    if options.json:
        Path(options.json).write_text(json.dumps(rows, indent=1) + "\n")
