"""SmolLM2 as coreai-torch writes it in the forms of Apple's recipes: opening and decoding."""

import asyncio
import tracemalloc
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np
import torch
from coreai import authoring

from benchmarks import contenders, ios_form, macos_form, peers
from benchmarks.contenders import Contender
from benchmarks.decode_speed import HALF_ERROR, POSITION, inputs_at, step_on
from benchmarks.suite import DECODER, Row, Suite, at_least
from benchmarks.timing import Speedup, take_turns
from benchmarks.workloads import smollm2_decode
from corelane import AIModelAsset
from corelane.runtime import AIModel

CAPACITY = 1024
IOS_TOKENS = 1, 8
PRECISIONS = {"float32": (torch.float32, 1e-4), "fp16": (torch.float16, 2e-2)}
"""The dtype, and the error allowed against eager float32, as a share of the largest logit."""


def their_asset(suite: Suite, precision: str) -> Path:
    path = suite.peer_files / f"smollm2_macos_{precision}.aimodel"
    if not (path / "main.hash").exists():
        model = macos_form.from_llama(smollm2_decode().model.model, CAPACITY)
        macos_form.save(model.to(PRECISIONS[precision][0]), path)
    return path


def opening(suite: Suite) -> Iterator[Row]:
    """In fp16. Only corelane checks `main.hash`."""
    path = their_asset(suite, "fp16")

    def on_apples_runtime() -> None:
        with ExitStack() as stack:
            peers.apple_function(path, asyncio.new_event_loop(), stack)

    for what, ours, theirs in (
        (
            "opening the macOS form as a program, against Apple's loader",
            partial(AIModelAsset.load, path),
            lambda: authoring.AIModelAsset.load(path).program,
        ),
        (
            "a second load of it on `cpu`, ready to call, against Apple's runtime",
            lambda: asyncio.run(AIModel.load(path, suite.cpu)).close(),
            on_apples_runtime,
        ),
    ):
        seconds = take_turns({"ours": ours, "theirs": theirs}, 2 * suite.few_rounds)
        yield at_least(what, Speedup(*seconds.values()), 1)
    tracemalloc.start()
    weights = AIModelAsset.load(path).module.resources.nbytes
    share = tracemalloc.get_traced_memory()[1] / weights
    tracemalloc.stop()
    what = "memory that opening allocates, as a share of the weights"
    yield Row(what, f"{share:.1%}", "no copy", share < 0.1)


def _their_step(
    suite: Suite, asset: Path, tokens: int = 1, config: macos_form.Config | None = None
) -> Contender:
    """A call on this many tokens after `POSITION` others. With `config`, it is the iOS form."""

    def inputs(first: int) -> dict[str, np.ndarray]:
        ids = [int(inputs_at(position)["input_ids"]) for position in range(first, first + tokens)]
        given = (
            ios_form.inputs_of(config, ids, first) if config else macos_form.inputs_of(ids, first)
        )
        return {name: x.numpy() for name, x in given.items()}

    loop = asyncio.new_event_loop()
    model = loop.run_until_complete(AIModel.load(asset, suite.cpu))
    function = model.load_function(f"extend_{tokens}" if config else "main")
    state, last = function.make_state(), inputs(POSITION)
    for first in range(0, POSITION, tokens):
        loop.run_until_complete(function(inputs(first), state))
    return lambda: loop.run_until_complete(function(last, state))["logits"]


def macos_decode(suite: Suite) -> Iterator[Row]:
    """corelane's conversion has static shapes and a cache for each layer; theirs has neither."""
    model = smollm2_decode().model
    with torch.no_grad():
        expected = [model(**inputs_at(position)) for position in range(POSITION + 1)][-1].numpy()
    for precision, (dtype, max_error) in PRECISIONS.items():
        ours = suite.asset(DECODER)
        if dtype != torch.float32:
            ours = suite.compressed(ours, precision)
        theirs = their_asset(suite, precision)
        runs = {"theirs": _their_step(suite, theirs), "ours": step_on(suite.cpu, ours)}
        contenders.check_answers(runs, expected, max_error)
        what = f"`cpu`, decode of the macOS form in {precision}, against corelane's conversion"
        yield at_least(what, Speedup(*take_turns(runs, 2 * suite.rounds).values()), 0.9)


def ios_decode(suite: Suite) -> Iterator[Row]:
    """Both in fp16. Apple's iOS recipe has no function for fewer than 8 tokens."""
    source = macos_form.from_llama(smollm2_decode().model.model, CAPACITY)
    if not ((asset := suite.peer_files / "smollm2_ios.aimodel") / "main.hash").exists():
        ios_form.save(ios_form.Decoder(source).half(), asset, IOS_TOKENS)
    for tokens in IOS_TOKENS:
        ios = _their_step(suite, asset, tokens, source.config)
        macos = _their_step(suite, their_asset(suite, "fp16"), tokens)
        contenders.check_answers({"iOS": ios}, macos().numpy().astype(np.float32), HALF_ERROR)
        speedup = Speedup(*take_turns({"iOS": ios, "macOS": macos}, 2 * suite.rounds).values())
        yield at_least(
            f"`cpu`, the iOS form against the macOS form, {tokens} at a time", speedup, 0.7
        )
