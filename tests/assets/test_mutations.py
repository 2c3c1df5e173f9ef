"""Whatever a reader is given, it succeeds or raises one of corelane's own errors."""

import random
import re

import pytest

from tests.assets.readers import READERS, samples, try_reading

pytestmark = pytest.mark.unit_independent

TOKEN = re.compile(rb'"[^"]*"|[\w.%@^-]+|.', re.DOTALL)
ODD = b'0 -1 1.5 1e999 4294967296 null true "" "x" [] {} [[]] ? () <>'.split()


def mutated(data, draw):
    """Cut short, or with one bit flipped, or with one word or sign changed."""
    if draw.random() < 0.3:
        at = draw.randrange(len(data))
        flipped = bytes([data[at] ^ 1 << draw.randrange(8)]) + data[at + 1 :]
        return data[:at] + draw.choice([b"", flipped, flipped, flipped])
    tokens = TOKEN.findall(data)
    words = [at for at, token in enumerate(tokens) if token not in b" \n,:"]
    at, other = draw.choice(words), tokens[draw.choice(words)]
    tokens[at] = draw.choice([b"", other, other, draw.choice(ODD), draw.choice(ODD)])
    return b"".join(tokens)


@pytest.mark.parametrize("kind", READERS)
def test_mutated_files_are_read_or_refused(kind, tmp_path):
    draw, whole = random.Random(0), samples()[kind]
    assert try_reading(kind, whole[0], tmp_path)
    accepted = [try_reading(kind, mutated(draw.choice(whole), draw), tmp_path) for _ in range(150)]
    assert not all(accepted)
