"""`corelane fit` against uniform settings, llama.cpp and coreai-opt, on data that it has not seen.

python -m benchmarks.budget [MODEL ...] [--wikitext FOLDER] [--speech FOLDER] [--photos FOLDER]
"""

import argparse
import asyncio
import math
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import torch

from benchmarks import contenders, llama_cpp, workloads
from benchmarks.peers import MissingPeerError, require
from benchmarks.public_data import Calls, PublicData
from benchmarks.workloads import SMOLLM2, Workload
from corelane import AIModelAsset, AIProgram
from corelane.budget import Budget
from corelane.compression import SCHEMES, CompressionError, Sample, quantize, set_precision
from corelane.compression.samples import run_samples
from corelane.metrics.logits import divergences
from corelane.metrics.signal_to_noise import psnr
from corelane.runtime import AIModel, SpecializationOptions
from corelane.summary import bytes_on_disk
from corelane_testing import fit
from corelane_torch import TorchConverter

ENCODERS = {
    "minilm": (workloads.minilm, PublicData.minilm),
    "resnet50": (workloads.resnet50, PublicData.photographs),
    "dinov2": (workloads.dinov2, PublicData.photographs),
    "whisper_encoder": (workloads.whisper_encoder, PublicData.whisper_encoder),
    "t5_small": (workloads.t5_small, PublicData.t5_small),
}
HALF_PSNR, MIN_ENGINE_SHARE, BUDGET_PSNR = 40, 0.95, 30
MAX_BITS, MAX_SECONDS = 4.5, 15 * 60
PREFILL, WINDOW, SEQUENCES, WINDOWS = 256, 512, 80, 24


def load_on(asset: Path, unit: str) -> AIModel:
    options = SpecializationOptions.from_preferred_compute_unit_kind(unit)
    return asyncio.run(AIModel.load(asset, options))


def outputs_on(asset: Path, unit: str, samples: Iterable[Sample]) -> Iterator[np.ndarray]:
    return (x for outputs in run_samples(load_on(asset, unit), samples) for x in outputs.values())


def measure_encoder(name: str, data: PublicData, folder: Path) -> dict[str, bool]:
    make, calls_of = ENCODERS[name]
    workload, (calls, unseen) = make(), calls_of(data)
    asset, expected = contenders.save(workload, folder), eager_outputs(workload, unseen)

    def worst_psnr(path: Path) -> float:
        actual = outputs_on(path, "neural_engine", map(Sample, unseen))
        return min(map(psnr, actual, expected))

    half, small = folder / f"{name}-fp16.aimodel", folder / f"{name}-small.aimodel"
    in_half = fit(asset, half, Budget(min_psnr=HALF_PSNR), calls=calls, schemes=())
    report = fit(asset, small, Budget(min_psnr=BUDGET_PSNR), calls=calls, format="apple")
    if not (in_half and report):
        raise SystemExit(f"{name}: {in_half.summary}\n{report.summary}")
    load_on(small, "apple").close()  # A call would take minutes there.
    uniform, uniform_size, uniform_psnr = smallest_uniform(asset, folder, worst_psnr)
    half_psnr, small_psnr, share = (
        worst_psnr(half),
        worst_psnr(small),
        in_half.facts["engine_share"],
    )
    contenders.print_row(
        name,
        f"{half_psnr:.1f} dB",
        f"{math.floor(share * 1e4) / 1e4:.2%}, {in_half.facts['crossings']} crossings",
        f"{bytes_on_disk(small) / 1e6:.1f} MB, {small_psnr:.1f} dB",
        f"{uniform_size / 1e6:.1f} MB, {uniform_psnr:.1f} dB ({uniform})",
    )
    return {
        f"{name} in fp16": half_psnr >= HALF_PSNR and share >= MIN_ENGINE_SHARE,
        f"{name} at {BUDGET_PSNR} dB": small_psnr >= BUDGET_PSNR
        and bytes_on_disk(small) < uniform_size,
    }


def eager_outputs(workload: Workload, calls: Calls) -> list[np.ndarray]:
    with torch.no_grad():
        tensors = ({name: torch.tensor(x) for name, x in call.items()} for call in calls)
        return [workload.model(**inputs).numpy() for inputs in tensors]


def smallest_uniform(
    asset: Path, folder: Path, measure: Callable[[Path], float]
) -> tuple[str, int, float]:
    """Of fp16 with one scheme for all weights, the smallest that meets the budget."""
    set_precision(half := AIModelAsset.load(asset).program, "fp16")
    settings = {scheme: (scheme, 32) for scheme in SCHEMES} | {"fp16": (None, 32)}
    settings |= {f"int4, blocks of {size}": ("int4", size) for size in (16, 64, 128)}
    programs = {}
    for label, (scheme, block_size) in settings.items():
        try:
            quantize(program := AIProgram(half.module.clone()), scheme, block_size=block_size)
        except CompressionError:
            continue
        programs[label] = program
    for label in sorted(programs, key=lambda label: programs[label].module.resources.nbytes):
        path = programs[label].save_asset(folder / "uniform.aimodel").path
        if (decibels := measure(path)) >= BUDGET_PSNR:
            return label, bytes_on_disk(programs[label].save_asset(path, "apple").path), decibels
    return "none meets it", bytes_on_disk(asset), float("nan")


def decoder_program() -> AIProgram:
    """A prefill and a decode step, which share the weights and the cache."""
    step, converter = workloads.decode_step(workloads.smollm2(), WINDOW), TorchConverter()
    for name, count in (("prefill", PREFILL), ("decode", 1)):
        inputs = {"input_ids": torch.zeros(1, count).long(), "cache_position": torch.arange(count)}
        exported = Workload(step.model, inputs, strict=True).export()
        converter.add_exported_program(exported, entrypoint_name=name, output_names=["logits"])
    (program := converter.to_coreai()).optimize()
    return program


def feed(tokens: np.ndarray) -> Iterator[Sample]:
    """One sequence: whole prefills, and then single tokens."""
    start = 0
    while start < len(tokens):
        positions = np.arange(start, start + (PREFILL if len(tokens) - start >= PREFILL else 1))
        inputs = {"input_ids": tokens[None, positions], "cache_position": positions}
        yield Sample(inputs, "prefill" if len(positions) > 1 else "decode", resets_state=not start)
        start += len(positions)


def with_apples_int4(model: torch.nn.Module) -> torch.nn.Module:
    """The `4bit` preset of Apple's macOS recipes, as coreai-opt simulates it."""
    require("coreai_opt")
    from coreai_opt import quantization

    blocks = {"type": "per_block", "block_size": 32, "axis": 1}
    weight = {"dtype": "int4", "qscheme": "symmetric_with_clipping", "granularity": blocks}
    only = {"op_state_spec": {"weight": weight}, "op_input_spec": None, "op_output_spec": None}
    norm = type(model.model.norm)
    norms = {f"{norm.__module__}.{norm.__name__}": None}
    config = quantization.QuantizerConfig(
        execution_mode="eager", global_config=only, module_type_configs=norms
    )
    prepared = quantization.Quantizer(model, config).prepare((torch.zeros(1, 4).long(),))
    rounded = workloads.smollm2()
    for name, parameter in rounded.named_parameters():
        owner, _, attribute = name.rpartition(".")
        parameter.data = getattr(prepared.get_submodule(owner), attribute).detach().clone()
    return rounded


def measure_decoder(data: PublicData, folder: Path, peer_files: Path) -> dict[str, bool]:
    sequences = data.windows(SMOLLM2, "valid", SEQUENCES, PREFILL + 1)
    unseen, asset = data.windows(SMOLLM2, "test", WINDOWS, WINDOW), folder / "smollm2.aimodel"
    calls = [sample for tokens in sequences for sample in feed(tokens)]
    original = workloads.smollm2()
    count = sum(x.numel() for x in original.parameters())
    gguf = llama_cpp.quantized(workloads.smollm2_decode, "Q4_K_M", peer_files)
    llama_cpp.load_weights(theirs := workloads.smollm2(), gguf)
    apples = with_apples_int4(workloads.smollm2())

    budget = Budget(max_bits=MAX_BITS, logits=True)
    if not (report := fit(decoder_program(), asset, budget, calls=calls, format="apple")):
        raise SystemExit(report.summary)
    halves = outputs_on(asset, "neural_engine", (x for tokens in unseen for x in feed(tokens)))

    @torch.no_grad()
    def eager(model: torch.nn.Module, tokens: np.ndarray) -> np.ndarray:
        return model(torch.tensor(tokens[None])).logits[0].numpy()

    def ours(_: np.ndarray) -> np.ndarray:
        return np.concatenate([next(halves)[0] for _ in range(WINDOW // PREFILL)])

    rows = {
        "float32": (4 * count, partial(eager, original)),
        "corelane fit": (bytes_on_disk(asset), ours),
        "llama.cpp's Q4_K_M": (gguf.stat().st_size, partial(eager, theirs)),
        "coreai-opt's int4": (
            count * 4.5 / 8,
            partial(eager, apples),
        ),
    }
    losses, nats = {name: [] for name in rows}, {name: [] for name in rows}
    for tokens in unseen:
        logits = {name: run(tokens) for name, (_, run) in rows.items()}
        for name, x in logits.items():
            pair = torch.tensor(x[:-1]), torch.tensor(tokens[1:])
            losses[name].append(torch.nn.functional.cross_entropy(*pair).item())
            nats[name].append(divergences(x, logits["float32"]).mean())
    contenders.print_headings("SmolLM2-135M", "Size", "Bits", "Perplexity", "Divergence")
    for name, (size, _) in rows.items():
        gaps = np.subtract(losses[name], losses["float32"])
        change = f"{np.expm1(gaps.mean()):+.1%} ± {gaps.std(ddof=1) / len(gaps) ** 0.5:.1%}"
        figures = f"{np.exp(np.mean(losses[name])):.2f} ({change})", f"{np.mean(nats[name]):.3f}"
        contenders.print_row(name, f"{size / 1e6:.1f} MB", f"{8 * size / count:.2f}", *figures)
    (on_apple,) = outputs_on(asset, "apple", feed(first := unseen[0, :1]))
    apple_nats = divergences(on_apple[0], eager(original, first)).mean()
    seconds = report.facts["seconds"]
    print(f"\nThe search took {seconds:.0f} s. A step on Apple's runtime: {apple_nats:.3f} nats.")
    _, own, *peers = map(np.mean, losses.values())
    return {
        "perplexity": own < min(peers) and 8 * bytes_on_disk(asset) / count <= MAX_BITS,
        "time of the search": seconds <= MAX_SECONDS,
        "smollm2 on Apple's runtime": apple_nats < 0.5,
    }


def main() -> None:
    parser, known = argparse.ArgumentParser(description=__doc__), [*ENCODERS, "smollm2"]
    parser.add_argument("models", nargs="*", metavar="MODEL", help=", ".join(known))
    parser.add_argument("--wikitext", type=Path, default=Path("build/wikitext-2"))
    parser.add_argument("--speech", type=Path, default=Path("/usr/share/pocketsphinx/test/data"))
    parser.add_argument("--photos", type=Path, default=Path("/usr/share/backgrounds/mate/nature"))
    parser.add_argument("--peer-files", type=Path, default=Path("build/peer-files"))
    given = parser.parse_args()
    if unknown := set(given.models) - set(known):
        parser.error(f"unknown models {sorted(unknown)}; choose from {', '.join(known)}")
    contenders.silence_libraries()
    given.peer_files.mkdir(parents=True, exist_ok=True)
    data, targets = PublicData(given.wikitext, given.speech, given.photos), {}
    if set(given.models) != {"smollm2"}:
        budget = f"A budget of {BUDGET_PSNR} dB"
        contenders.print_headings(
            "Model",
            "fp16",
            "On the engine",
            budget,
            "Smallest uniform",
        )
    for name in (name for name in known if name in given.models or not given.models):
        with tempfile.TemporaryDirectory() as scratch:
            os.environ["CORELANE_CACHE_DIR"] = str(Path(scratch, "cache"))
            try:
                if name in ENCODERS:
                    targets |= measure_encoder(name, data, Path(scratch))
                else:
                    targets |= measure_decoder(data, Path(scratch), given.peer_files)
            except MissingPeerError as error:
                print(f"{name} was not measured: {error}")
    missed = [target for target, is_met in targets.items() if not is_met]
    print(f"\nTargets missed: {', '.join(missed) or 'none of those measured'}")


if __name__ == "__main__":
    main()
