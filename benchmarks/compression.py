"""Size, accuracy and speed of SmolLM2 with compressed weights, and of MiniLM in fp16.

python -m benchmarks.compression [--rounds N]
"""

import argparse
import asyncio
import tempfile
from pathlib import Path

import numpy as np
from scipy.special import log_softmax
from transformers import AutoTokenizer

from benchmarks import contenders
from benchmarks.timing import Speedup, milliseconds, take_turns
from benchmarks.workloads import SMOLLM2, minilm, smollm2_decode
from corelane import AIModelAsset
from corelane.compression import quantize, set_precision
from corelane.metrics.signal_to_noise import psnr
from corelane.runtime import AIModel, SpecializationOptions
from corelane.summary import bytes_on_disk

TOKENS = 512
MAX_SIZE = {"int8": 0.3, "int4": 0.2}
MIN_SPEEDUP = {
    "int8": 1 / 1.2,
    "int8, activations rounded": 1.5,
    "int4, activations rounded": 2.0,
}
MAX_INT8_PERPLEXITY = 1.02
MIN_PSNR = 40

# Written for this benchmark, so that no model has been trained on it.
TEXT = """\
The ferry to the island leaves twice a day, once before sunrise and once in the late afternoon. \
In winter the crossing takes a little over an hour, and most of the passengers are people who live \
there: a nurse, two teachers, and the man who repairs the boats. They sit in the same seats every \
week and say very little. In summer the boat is full of visitors, who stand at the rail with their \
cameras and ask the crew whether they are likely to see any whales.

The island has one road, which runs from the harbour to the lighthouse. Along it stand about forty \
houses, a school, a shop and a small stone church. Fifty years ago there were three times as many \
people, and nearly all of them made their living from the sea. Then the fish moved north, the \
factory closed, and the young families left for the city. Those who stayed learned to do several \
jobs at once. The woman who runs the shop also delivers the post, drives the school bus, and \
measures the rain each morning for the weather service.

Electricity used to come from a diesel generator behind the church. It was noisy and expensive, \
and when a storm kept the fuel boat away, the whole village went to bed early. Ten years ago the \
council decided to build two wind turbines on the hill. The wind does not always blow when people \
want to cook, so the engineers added a room full of batteries, and a pump that lifts water to a \
lake when there is power to spare. On calm days the water runs back down through a pipe and turns \
a wheel. The old generator is still there, but last year it ran for only nine days.

Fresh water is a harder problem. There is no river, and the wells near the shore taste of salt by \
the end of August. Every roof therefore drains into a tank, and children are taught to turn off \
the tap before they are taught to read. Visitors find this strange at first. After a week, most of \
them have begun to look at the clouds in the same way that their hosts do, and to feel pleased \
when they hear rain in the night.

Nobody can say whether the village will still be here in another fifty years. The school has \
eleven pupils, and it will close if the number falls below six. But two babies were born last \
spring, and a couple from the mainland have bought the empty house beside the harbour. They work \
at their computers during the day, and in the evening they are learning, slowly and with a great \
deal of advice from their neighbours, how to grow potatoes in sand. The ferry captain, who has \
seen many people arrive and many leave, says that he will believe in them after their second winter.
"""


async def perplexity(asset: Path, options: SpecializationOptions, tokens: list[int]) -> float:
    """Of each token but the first, decoded one at a time."""
    function = (await AIModel.load(asset, options)).load_function("main")
    state, losses = function.make_state(), []
    for position, token in enumerate(tokens[:-1]):
        inputs = {"input_ids": np.array([[token]]), "cache_position": np.array([position])}
        (logits,) = (await function(inputs, state)).values()
        losses.append(-log_softmax(logits.numpy().ravel())[tokens[position + 1]])
    return float(np.exp(np.mean(losses)))


def measure_decoder(folder: Path, rounds: int) -> list[str]:
    workload, cpu = smollm2_decode(), SpecializationOptions.cpu_only()
    tokens = AutoTokenizer.from_pretrained(SMOLLM2).encode(TEXT)
    assert len(tokens) > TOKENS
    assets = {"float32": contenders.save(workload, folder)}
    for scheme in MAX_SIZE:
        quantize(program := AIModelAsset.load(assets["float32"]).program, scheme)
        assets[scheme] = program.save_asset(folder / f"{scheme}.aimodel").path
    cases = {name: (asset, cpu) for name, asset in assets.items()}
    rounding = cpu.with_activation_rounding(allowed=True)
    cases |= {f"{name}, activations rounded": (assets[name], rounding) for name in MAX_SIZE}

    perplexities = {
        k: asyncio.run(perplexity(*case, tokens[: TOKENS + 1])) for k, case in cases.items()
    }
    seconds = take_turns({k: contenders.on_unit(workload, *v) for k, v in cases.items()}, rounds)
    contenders.print_headings("SmolLM2-135M", "size", "perplexity", "decode on cpu, ms", "speed")
    missed = []
    for name, (asset, _) in cases.items():
        size, worse = (
            bytes_on_disk(asset) / bytes_on_disk(assets["float32"]),
            perplexities[name] / perplexities["float32"],
        )
        speedup = Speedup(seconds[name], seconds["float32"])
        contenders.print_row(
            name,
            f"{bytes_on_disk(asset) / 1e6:.1f} MB ({size:.3f}x)",
            f"{perplexities[name]:.2f} ({worse - 1:+.1%})",
            milliseconds(seconds[name]),
            speedup,
        )
        targets = {
            "size": size <= MAX_SIZE.get(name, size),
            "speed": speedup.ratio >= MIN_SPEEDUP.get(name, 0),
            "perplexity": name != "int8" or worse <= MAX_INT8_PERPLEXITY,
        }
        missed += [f"{name} {target}" for target, is_met in targets.items() if not is_met]
    return missed


def measure_encoder(folder: Path) -> list[str]:
    workload = minilm()
    set_precision(program := AIModelAsset.load(contenders.save(workload, folder)).program, "fp16")
    asset = program.save_asset(folder / "fp16.aimodel").path
    engine = SpecializationOptions.from_preferred_compute_unit_kind("neural_engine")
    actual = contenders.on_unit(workload, asset, engine)().numpy()
    decibels = psnr(actual, contenders.eager(workload)())
    print(f"\nMiniLM in fp16 on the neural_engine emulation: {decibels:.1f} dB against eager")
    return [] if decibels >= MIN_PSNR else ["fp16 PSNR"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=15)
    rounds = parser.parse_args().rounds
    contenders.silence_libraries()
    with tempfile.TemporaryDirectory() as folder:
        missed = measure_decoder(Path(folder), rounds) + measure_encoder(Path(folder))
    print(f"\nTargets missed: {', '.join(missed) or 'none'}")


if __name__ == "__main__":
    main()
