"""The `cpu` unit against ONNX Runtime and OpenVINO, which run what `torch.onnx.export` wrote."""

import asyncio
import statistics
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

from benchmarks import contenders, peers
from benchmarks.contenders import Contender
from benchmarks.suite import ENCODERS, Row, Suite, at_least
from benchmarks.timing import Speedup, alternate, seconds_of, take_turns
from benchmarks.workloads import WORKLOADS, Workload
from corelane.runtime import AIModel

PEERS = {"ONNX Runtime": peers.onnx_runtime, "OpenVINO": peers.openvino}


def on_peers(suite: Suite, name: str, workload: Workload) -> dict[str, Contender]:
    arguments = suite.onnx_file(name), suite.onnx_arguments(name, workload), suite.threads
    return {peer: load(*arguments) for peer, load in PEERS.items()}


def against_the_faster_peer(
    what: str, seconds: Mapping[str, Sequence[float]], target: float
) -> tuple[Row, float]:
    speedups = {peer: Speedup(seconds["cpu"], seconds[peer]) for peer in PEERS}
    faster, slower = sorted(speedups, key=lambda peer: speedups[peer].ratio)
    row = at_least(f"{what}, against {faster}", speedups[faster], target)
    measured = f"{row.measured}; {speedups[slower].ratio:.2f}x {slower}"
    return row._replace(measured=measured), speedups[faster].ratio


def encoders(suite: Suite) -> Iterator[Row]:
    ratios = []
    for name in ENCODERS:
        workload = WORKLOADS[name]()
        ours = contenders.on_unit(workload, suite.asset(name), suite.cpu)
        runs = {"cpu": ours, **on_peers(suite, name, workload)}
        contenders.check_answers(runs, contenders.eager(workload)())
        row, ratio = against_the_faster_peer(
            f"`cpu`, {name}", take_turns(runs, 2 * suite.rounds), 1
        )
        ratios.append(ratio)
        yield row
    mean = statistics.geometric_mean(ratios)
    yield Row("their geometric mean", f"{mean:.2f}x", "≥ 1.1x", mean >= 1.1)


def loading(suite: Suite) -> Iterator[Row]:
    for name in WORKLOADS:
        loads = {
            "cpu": partial(
                lambda path: asyncio.run(AIModel.load(path, suite.cpu)), suite.asset(name)
            ),
            "onnx": partial(peers.onnx_session, suite.onnx_file(name), suite.threads),
        }
        timed = {contender: partial(seconds_of, load) for contender, load in loads.items()}
        alternate(timed, 1)
        speedup = Speedup(*alternate(timed, 2 * suite.few_rounds).values())
        yield at_least(f"a second load of {name}, against ONNX Runtime", speedup, 1)
