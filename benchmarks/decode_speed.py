"""One step of the decoder on `cpu`, with 128 tokens in its cache."""

import asyncio
import os
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from transformers import LlamaConfig, LlamaForCausalLM

from benchmarks import contenders, llama_cpp
from benchmarks.contenders import Contender
from benchmarks.cpu_speed import against_the_faster_peer, on_peers
from benchmarks.suite import DECODER, ENCODERS, Row, Suite, at_least, at_most
from benchmarks.timing import Speedup, alternate, seconds_of, take_turns
from benchmarks.workloads import Workload, decode_step, smollm2_decode, smollm2_prefill
from corelane import AIModelAsset
from corelane.runtime import AIModel, SpecializationOptions

POSITION = 128
LARGE_CAPACITY = 8192
STEPS_PER_TURN = 16
EXACT_TARGETS = {"fp16": 1.7, "int8": 2.5, "fp16 + int4": 2.5, "fp16 + palette4": 2.2}
HALF_ERROR = 3e-2
"""Allowed between two units that run one asset in fp16, as a share of the largest logit."""

PEAK_MEMORY = """
import asyncio, re, sys
import numpy as np
from corelane.runtime import AIModel, SpecializationOptions

async def main():
    function = (await AIModel.load(sys.argv[1], SpecializationOptions.cpu_only())).load_function()
    state = function.make_state()
    for position in range(1024):
        inputs = {"input_ids": np.array([[504]]), "cache_position": np.array([position])}
        await function(inputs, state)
    print(sum(array.numpy().nbytes for array in state.values()))

asyncio.run(main())
assert "torch" not in sys.modules
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""

LOAD_TIME = """
import asyncio, sys, time
from corelane.runtime import AIModel, SpecializationOptions

options = SpecializationOptions.from_preferred_compute_unit_kind(sys.argv[2])
start = time.perf_counter()
asyncio.run(AIModel.load(sys.argv[1], options))
print(time.perf_counter() - start)
"""


def inputs_at(position: int) -> dict[str, torch.Tensor]:
    token = 1000 + 37 * position
    return {"input_ids": torch.tensor([[token]]), "cache_position": torch.tensor([position])}


def step_on(options: SpecializationOptions, asset: Path) -> Contender:
    loop = asyncio.new_event_loop()
    function = loop.run_until_complete(AIModel.load(asset, options)).load_function("main")
    state, (output,) = function.make_state(), function.desc.output_names
    for position in range(POSITION):
        loop.run_until_complete(function(inputs_at(position), state))
    inputs = {name: x.numpy() for name, x in inputs_at(POSITION).items()}
    return lambda: loop.run_until_complete(function(inputs, state))[output]


def reading(size: int, threads: int) -> Contender:
    """Reads this many bytes once, as fast as NumPy can."""
    parts = [np.ones(size // threads // 8, np.uint64) for _ in range(threads)]
    pool = ThreadPoolExecutor(threads)
    return lambda: list(pool.map(np.max, parts))


def decode(suite: Suite) -> Iterator[Row]:
    asset, workload = suite.asset(DECODER), smollm2_decode()
    with torch.no_grad():
        for position in range(POSITION):
            workload.model(**inputs_at(position))
    workload = replace(workload, inputs=inputs_at(POSITION))
    roomy = contenders.save(smollm2_decode(LARGE_CAPACITY), suite.scratch / "roomy")
    runs = {"cpu": step_on(suite.cpu, asset), "roomy": step_on(suite.cpu, roomy)}
    runs |= on_peers(suite, DECODER, workload)
    contenders.check_answers(runs, contenders.eager(workload)())
    runs["read"] = reading(AIModelAsset.load(asset).module.resources.nbytes, suite.threads)
    seconds = take_turns(runs, 2 * suite.rounds)

    yield against_the_faster_peer(f"`cpu`, decode at position {POSITION}", seconds, 2)[0]
    yield at_most(
        "its time, against reading the weights", Speedup(seconds["read"], seconds["cpu"]), 1.15
    )
    slowdown = Speedup(seconds["cpu"], seconds["roomy"])
    yield at_most(f"its time at a capacity of {LARGE_CAPACITY:,}, against 1,024", slowdown, 1.1)


def _first_step(options: SpecializationOptions, asset: Path) -> Contender:
    return contenders.on_unit(Workload(torch.nn.Identity(), inputs_at(0)), asset, options)


def _check_against_the_interpreter(suite: Suite, asset: Path, *units: str) -> None:
    expected = _first_step(suite.on("interpreter"), asset)().numpy().astype(np.float32)
    runs = {unit: _first_step(suite.on(unit), asset) for unit in units}
    contenders.check_answers(runs, expected, HALF_ERROR)


def exact_decode(suite: Suite) -> Iterator[Row]:
    runs = {"float32": step_on(suite.cpu, suite.asset(DECODER))}
    for form in EXACT_TARGETS:
        _check_against_the_interpreter(
            suite, asset := suite.compressed(suite.asset(DECODER), form), "cpu"
        )
        runs[form] = step_on(suite.cpu, asset)
    seconds = take_turns(runs, 2 * suite.rounds)
    for form, target in EXACT_TARGETS.items():
        speedup = Speedup(seconds[form], seconds["float32"])
        yield at_least(f"`cpu`, exact decode in {form}, against float32", speedup, target)


def emulated_decode(suite: Suite) -> Iterator[Row]:
    for form in ("fp16 + int4", "fp16 + palette4"):
        asset = suite.compressed(suite.asset(DECODER), form)
        _check_against_the_interpreter(suite, asset, "neural_engine")
        runs = {unit: step_on(suite.on(unit), asset) for unit in ("neural_engine", "cpu")}
        speedup = Speedup(*take_turns(runs, suite.rounds).values())
        yield at_least(f"`neural_engine`, decode in {form}, against `cpu`", speedup, 0.333)


def quantized_decode(suite: Suite) -> Iterator[Row]:
    """llama.cpp also rounds activations, and keeps its scales and its cache in fp16.

    llama-bench gives no answers to check; benchmarks/compression.py checks ours.
    """
    rounding = suite.cpu.with_activation_rounding(allowed=True)
    for scheme, theirs in (("int8", "Q8_0"), ("int4", "Q4_0")):
        model = llama_cpp.quantized(smollm2_decode, theirs, suite.peer_files)
        step = step_on(rounding, suite.compressed(suite.asset(DECODER), f"fp16 + {scheme}"))
        measures = {
            "cpu": partial(_seconds_per_step, step),
            "llama": partial(
                llama_cpp.seconds_per_token, model, POSITION, STEPS_PER_TURN, suite.threads
            ),
        }
        speedup = Speedup(*alternate(measures, suite.rounds).values())
        yield at_least(
            f"`cpu`, {scheme} decode with rounded activations, against llama.cpp's {theirs}",
            speedup,
            1.1,
        )


def _seconds_per_step(step: Contender, steps: int = STEPS_PER_TURN) -> float:
    step()
    return sum(seconds_of(step) for _ in range(steps)) / steps


def prefill(suite: Suite) -> Iterator[Row]:
    model = llama_cpp.quantized(smollm2_decode, "Q4_0", suite.peer_files)
    workload = smollm2_prefill()
    asset = suite.compressed(contenders.save(workload, suite.scratch / "prefill"), "fp16 + int4")
    ours, tokens = (
        contenders.on_unit(workload, asset, suite.cpu),
        len(workload.inputs["cache_position"]),
    )
    expected = contenders.on_unit(workload, asset, suite.on("interpreter"))().numpy()
    contenders.check_answers({"cpu": ours}, expected.astype(np.float32), HALF_ERROR)
    measures = {
        "cpu": partial(_seconds_per_step, ours, 1),
        "llama": partial(llama_cpp.seconds_per_prompt, model, tokens, suite.threads),
    }
    speedup = Speedup(*alternate(measures, suite.rounds // 2).values())
    yield at_least(
        f"`cpu`, a prefill of {tokens} tokens in int4, against llama.cpp's Q4_0", speedup, 1
    )


def fixed_cost(suite: Suite) -> Iterator[Row]:
    """SmolLM2's ops with next to no weights: what no kernel inside ONNX Runtime could save."""
    sizes = {"vocab_size": 8192, "hidden_size": 9, "intermediate_size": 8, "head_dim": 64}
    config = LlamaConfig(
        num_hidden_layers=30, num_attention_heads=9, num_key_value_heads=3, **sizes
    )
    asset = contenders.save(decode_step(LlamaForCausalLM(config)), suite.scratch / "narrow")
    runs = {unit: step_on(suite.on(unit), asset) for unit in ("cpu:native", "cpu:onnx")}
    speedup = Speedup(*take_turns(runs, 2 * suite.rounds).values())
    yield Row(
        "a decode step without its weights, against ONNX Runtime", speedup.with_times(), "", None
    )


def first_and_second_load(suite: Suite) -> Iterator[Row]:
    """Each in a new process. Without the native engine, a second load is that of `cpu:onnx`."""

    def seconds(asset: Path, unit: str, cache: Path) -> float:
        environment = os.environ | {"CORELANE_CACHE_DIR": str(cache)}
        return float(
            subprocess.check_output([sys.executable, "-c", LOAD_TIME, asset, unit], env=environment)
        )

    assets = {name: suite.asset(name) for name in (DECODER, *ENCODERS)}
    assets["fp16 + int4"] = suite.compressed(assets[DECODER], "fp16 + int4")
    for name, asset in assets.items():
        cache = suite.scratch / f"cache of {name}"
        first, _ = (seconds(asset, unit, cache) for unit in ("cpu", "cpu:onnx"))
        yield Row(
            f"the first load of {name}, with nothing cached",
            f"{first:.1f} s",
            "≤ 10 s",
            first <= 10,
        )
        loads = {unit: partial(seconds, asset, unit, cache) for unit in ("cpu", "cpu:onnx")}
        speedup = Speedup(*alternate(loads, suite.few_rounds).values())
        yield at_least("its second load, against `cpu:onnx`", speedup, 1)


def peak_memory(suite: Suite) -> Iterator[Row]:
    """Of the process that decodes, on a first load. The compiler is a process of its own."""
    plain = suite.asset(DECODER)
    for form, asset in (
        ("float32", plain),
        ("fp16 + int4", suite.compressed(plain, "fp16 + int4")),
    ):
        command = [sys.executable, "-c", PEAK_MEMORY, str(asset)]
        first_load = os.environ | {"CORELANE_CACHE_DIR": str(suite.scratch / "empty cache")}
        state, kibibytes = map(int, subprocess.check_output(command, env=first_load).split())
        limit = 1.2 * (AIModelAsset.load(asset).module.resources.nbytes + state) + 150e6
        peak = 1024 * kibibytes
        what = f"peak memory in {form}, decoding 1,024 tokens without torch"
        yield Row(what, f"{peak / 1e6:.0f} MB", f"≤ {limit / 1e6:.0f} MB", peak <= limit)
