"""corelane against its peers, as one table of targets. docs/performance.md has the method.

python -m benchmarks [SECTION ...] [--rounds N] [--threads N]
"""

import argparse
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

import torch

from benchmarks import (
    apple_speed,
    contenders,
    conversion_cost,
    cpu_speed,
    decode_speed,
    shipped_decoder,
)
from benchmarks.peers import MissingPeerError
from benchmarks.suite import Row, Suite

SECTIONS = {
    section.__name__: section
    for section in (
        cpu_speed.encoders,
        decode_speed.decode,
        decode_speed.exact_decode,
        decode_speed.quantized_decode,
        decode_speed.prefill,
        decode_speed.emulated_decode,
        decode_speed.fixed_cost,
        apple_speed.apple,
        shipped_decoder.opening,
        shipped_decoder.macos_decode,
        shipped_decoder.ios_decode,
        conversion_cost.conversion,
        cpu_speed.loading,
        decode_speed.first_and_second_load,
        apple_speed.one_op,
        decode_speed.peak_memory,
        conversion_cost.scaling,
    )
}
_VERDICTS = {True: "met", False: "**missed**", None: ""}


def rows(name: str, suite: Suite) -> Iterator[Row]:
    try:
        yield from SECTIONS[name](suite)
    except MissingPeerError as error:
        yield Row(name, f"not measured: {error}", "", None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=", ".join(SECTIONS))
    parser.add_argument("--rounds", type=int, default=21)
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--peer-files", type=Path, default=Path("build/peer-files"))
    given = parser.parse_args()
    if unknown := set(given.sections) - set(SECTIONS):
        parser.error(f"unknown sections {sorted(unknown)}; choose from {', '.join(SECTIONS)}")
    contenders.silence_libraries()
    torch.set_num_threads(given.threads)
    given.peer_files.mkdir(parents=True, exist_ok=True)

    contenders.print_headings("What", "Measured", "Target", "")
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["CORELANE_CACHE_DIR"] = str(Path(scratch, "cache"))
        suite = Suite(given.rounds, given.threads, Path(scratch), given.peer_files)
        for name in given.sections or SECTIONS:
            for row in rows(name, suite):
                contenders.print_row(*row[:3], _VERDICTS[row.is_met])


if __name__ == "__main__":
    main()
