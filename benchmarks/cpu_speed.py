"""The `cpu` unit against ONNX Runtime and OpenVINO, which run what `torch.onnx.export` wrote."""

import asyncio
import statistics
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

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


def arithmetic_of(workload: Workload) -> int:
    """The floating-point operations in its matrix products and convolutions."""
    with torch.no_grad(), sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        workload.model(**workload.inputs)
    return counter.get_total_flops()


def bare_products() -> Workload:
    """Nothing but matrix products, of a size at which they run fastest."""
    layers = [torch.nn.Linear(512, 512, bias=False) for _ in range(8)]
    return Workload(torch.nn.Sequential(*layers), {"input": torch.randn(1536, 512)})


def encoders(suite: Suite) -> Iterator[Row]:
    ratios, ceilings, bare = [], [], bare_products()
    products = contenders.on_unit(bare, contenders.save(bare, suite.scratch / "bare"), suite.cpu)
    for name in ENCODERS:
        workload = WORKLOADS[name]()
        ours = contenders.on_unit(workload, suite.asset(name), suite.cpu)
        runs = {"cpu": ours, **on_peers(suite, name, workload)}
        contenders.check_answers(runs, contenders.eager(workload)())
        seconds = take_turns(runs | {"products": products}, 2 * suite.rounds)
        row, ratio = against_the_faster_peer(f"`cpu`, {name}", seconds, 1)
        share = arithmetic_of(workload) / arithmetic_of(bare)
        at_best = seconds | {"cpu": [share * one for one in seconds["products"]]}
        ratios.append(ratio)
        ceilings.append(against_the_faster_peer(name, at_best, 1)[1])
        yield row._replace(measured=f"{row.measured}; ceiling {ceilings[-1]:.2f}x")
    mean, ceiling = map(statistics.geometric_mean, (ratios, ceilings))
    yield Row(
        "their geometric mean", f"{mean:.2f}x; ceiling {ceiling:.2f}x", "≥ 1.08x", mean >= 1.08
    )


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
