#!/usr/bin/env python3
"""Times every operation, layer, reader, writer and command beside a peer, and lists the worst.

Each case runs on a tiny input, a small one, and one ten times as large. Graft's results are checked
against the peer's on the way.
"""

import argparse
import ctypes
import json
import re
import statistics
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import survey_commands
import survey_files
import survey_layers
import survey_ops
import torch
from binding import Device, Graph
from survey_case import LARGE, SMALL, TINY, TOLERANCE, Case, Trial, Work
from trials import Row, note, step_microseconds

SETTLING_SECONDS = 0.02  # until PyTorch's idle threads stop spinning
SLOWEST = 2  # times the peer's time
FASTEST_GROWTH = 1.25  # times the work's; runs of one case differ by this much
HIDDEN_BYTES = 2 << 20  # in pages that the allocator already had
CACHE_BYTES = 128 << 20  # more than any device's caches hold
M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4
libc = ctypes.CDLL(None)


def resident_bytes(field: str) -> int:
    found = re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())
    assert found
    return int(found[1]) * 1024


def evictor(device: Device) -> Work:
    graph, array = Graph(device), device.upload(torch.zeros(CACHE_BYTES // 4))
    graph.assign(array, graph.shift(graph.input(graph.handle, array), 1.0))
    program = device.call("program_create", device.handle, graph.handle, None)
    return device.bind("program_run", program, ctypes.c_uint64(1))


def cold_microseconds(work: Work, wait: Work, evict: Work) -> float:
    """Growth is judged with empty caches, since only the small input would fit in them."""

    def once() -> float:
        evict()
        wait()
        start = time.perf_counter()
        work()
        wait()
        return (time.perf_counter() - start) * 1e6

    return min(once() for _ in range(3))


def run_trial(case: Case, trial: Trial, seconds: float, evict: Work) -> Row:
    torch.manual_seed(0)
    contest = case.make(trial)
    wait = trial.device.bind("device_wait", trial.device.handle)
    peer_wait = torch.cuda.synchronize if trial.peer == "cuda" else lambda: None

    libc.malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before, start = resident_bytes("VmRSS"), time.perf_counter()
    work = contest.prepare()
    wait()
    row: Row = {"first": (time.perf_counter() - start) * 1e6}
    row["bytes"] = contest.peak() if contest.peak else resident_bytes("VmHWM") - before
    row["error"] = contest.error()
    row["peer"] = step_microseconds(contest.peer, peer_wait, 1, seconds)
    time.sleep(SETTLING_SECONDS)
    row["us"] = step_microseconds(work, wait, 1, seconds)
    if trial.scale != TINY:
        row["cold"] = cold_microseconds(work, wait, evict)
    return row


def run_case(
    case: Case, device: Device, name: str, evict: Work, options: argparse.Namespace
) -> Row:
    peer = "cuda" if torch.cuda.is_available() and not name.startswith("cpu") else "cpu"
    sizes = {}
    for scale in options.sizes if case.grows else [TINY]:
        with ExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            trial = Trial(scale, device, name, options.build.resolve(), peer, folder, stack)
            sizes[scale] = run_trial(case, trial, options.seconds, evict)
    row: Row = {"name": case.name, "device": name, "sizes": sizes}
    row["ratio"] = min(it["peer"] / it["us"] for it in sizes.values())
    row["error"] = max(it["error"] for it in sizes.values())
    if SMALL in sizes and LARGE in sizes:
        small, large = sizes[SMALL], sizes[LARGE]
        row["growth"] = large["cold"] / small["cold"] * SMALL / LARGE
        row["memory_growth"] = large["bytes"] / (small["bytes"] + HIDDEN_BYTES) * SMALL / LARGE
    return row


def faults(row: Row) -> list[str]:
    checks = {
        "WRONG": row["error"] > TOLERANCE,
        "slow": row["ratio"] < 1 / SLOWEST,
        "time grows": row.get("growth", 0) > FASTEST_GROWTH,
        "memory grows": row.get("memory_growth", 0) > FASTEST_GROWTH,
    }
    return [name for name, failed in checks.items() if failed]


HEADER = f"{'tiny':>17}{'small':>17}{'large':>17}{'growth':>12}\n" + (
    f"{'us':>11}{'ratio':>6}" * 3 + f"{'time':>6}{'bytes':>6}"
)


def line(row: Row) -> str:
    sizes = (row["sizes"].get(scale) for scale in (TINY, SMALL, LARGE))
    cells = [f"{it['us']:11.1f}{it['peer'] / it['us']:6.2f}" if it else " " * 17 for it in sizes]
    for key in ("growth", "memory_growth"):
        cells.append(f"{row[key]:6.2f}" if key in row else " " * 6)
    return "".join(cells) + "  " + " ".join([row["name"], *(f"[{it}]" for it in faults(row))])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="?", default="", help="a regular expression for the names")
    parser.add_argument("--build", default=Path(__file__).parents[1] / "build", type=Path)
    parser.add_argument("--device", nargs="+", default=["cpu"])
    scales = [TINY, SMALL, LARGE]
    parser.add_argument("--sizes", nargs="+", type=int, default=scales, choices=scales)
    parser.add_argument("--seconds", type=float, default=0.005, help="the least for a round")
    parser.add_argument("--worst", type=int, default=20, help="how many rows to list")
    parser.add_argument("--json", metavar="FILE", help="also write every row")
    options = parser.parse_args()
    # Or else PyTorch would fault in new pages for each large result.
    libc.mallopt(M_MMAP_MAX, 0)
    libc.mallopt(M_TRIM_THRESHOLD, 2**31 - 1)
    torch.backends.cudnn.allow_tf32 = False

    parts = (survey_ops, survey_layers, survey_files, survey_commands)
    cases = [it for part in parts for it in part.cases() if re.search(options.only, it.name)]
    if not cases:
        parser.error(f"no case matches {options.only}")
    rows, broken = [], 0
    for name in options.device:
        device = Device(options.build / "libgraft.so", name)
        evict = evictor(device)
        note(f"{name}\n{HEADER}")
        for case in cases:
            try:
                rows.append(run_case(case, device, name, evict, options))
                note(line(rows[-1]))
            except RuntimeError as failure:
                note(f"FAILED {case.name}: {failure}")
                broken += 1
    if options.json:
        Path(options.json).write_text(json.dumps(rows, indent=1) + "\n")
    for name in options.device:
        own = sorted((it for it in rows if it["device"] == name), key=lambda it: it["ratio"])
        listed = [it for place, it in enumerate(own) if place < options.worst or faults(it)]
        print("\n".join([f"\n{name}", HEADER, *map(line, listed)]) if listed else "")
        ratios = [it["peer"] / it["us"] for row in own for it in row["sizes"].values()]
        mean = statistics.geometric_mean(ratios) if ratios else 0
        flagged = sum(bool(faults(it)) for it in own)
        print(f"{len(own)} cases, {flagged} flagged; the ratios' geometric mean is {mean:.2f}")
    return int(broken > 0 or any(it["error"] > TOLERANCE for it in rows))


if __name__ == "__main__":
    sys.exit(main())
