"""Real inputs for the workloads, in two sets with nothing in common: to search with, and to judge.

- Text: WikiText-2 (Merity and others, CC BY-SA), as in the word_language_model of pytorch/examples.
- Photographs: those that come with scikit-image, and the nature photographs of the MATE desktop,
  which Debian has as mate-backgrounds.
- Speech: the recordings of CMU Sphinx's tests, which Debian has as pocketsphinx-testdata.
"""

import importlib.util
import wave
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from transformers import AutoFeatureExtractor, AutoTokenizer

from benchmarks.peers import MissingPeerError, require

Calls = list[dict[str, np.ndarray]]

_PHOTOGRAPHS = (
    "astronaut.png brick.png camera.png chelsea.png coffee.png coins.png grass.png gravel.png "
    "hubble_deep_field.jpg ihc.png moon.png motorcycle_left.png page.png retina.jpg rocket.jpg"
)
_MEAN, _DEVIATION = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])


@dataclass(frozen=True)
class PublicData:
    wikitext: Path
    """A folder with valid.txt, to search with, and test.txt."""

    speech: Path
    """A folder with wav files of 16 kHz, at any depth."""

    backgrounds: Path
    """A folder with jpg files, to judge with."""

    def windows(self, model: str, split: str, count: int, length: int) -> np.ndarray:
        """Runs of tokens, spread evenly over the text."""
        if not (path := self.wikitext / f"{split}.txt").is_file():
            raise MissingPeerError(f"there is no {path}")
        tokenizer = AutoTokenizer.from_pretrained(model)
        tokens = tokenizer.encode(path.read_text("utf-8"), add_special_tokens=False)
        starts = np.linspace(0, len(tokens) - length, count).astype(int)
        return np.array([tokens[start : start + length] for start in starts])

    def _texts(self, model: str, length: int, call: Callable[..., dict]) -> tuple[Calls, Calls]:
        tokenizer = AutoTokenizer.from_pretrained(model)

        def calls(split: str, count: int) -> Calls:
            windows = self.windows(model, split, count, 2 * length)
            texts = [tokenizer.decode(x[: length - 5 * (i % 8)]) for i, x in enumerate(windows)]
            options = {"padding": "max_length", "truncation": True, "max_length": length}
            encoded = [tokenizer(text, **options, return_tensors="np") for text in texts]
            return [call(x["input_ids"], x["attention_mask"]) for x in encoded]

        return calls("valid", 40), calls("test", 16)

    def minilm(self) -> tuple[Calls, Calls]:
        name = "sentence-transformers/all-MiniLM-L6-v2"
        return self._texts(name, 128, lambda ids, mask: {"ids": ids, "mask": mask})

    def t5_small(self) -> tuple[Calls, Calls]:
        """The decoder is given the start of the same text."""

        def call(ids: np.ndarray, mask: np.ndarray) -> dict[str, np.ndarray]:
            return {"ids": ids, "mask": mask, "targets": np.pad(ids[:, :31], ((0, 0), (1, 0)))}

        return self._texts("google-t5/t5-small", 64, call)

    def photographs(self) -> tuple[Calls, Calls]:
        """Three crops of each. Every third of scikit-image's is for judging, and all the others."""
        require("skimage"), require("PIL")
        from PIL import Image

        folder = Path(importlib.util.find_spec("skimage").origin).parent / "data"
        if not (backgrounds := sorted(self.backgrounds.glob("*.jpg"))):
            raise MissingPeerError(f"there are no jpg files in {self.backgrounds}")
        sets = [], []
        for number, path in enumerate([*(folder / x for x in _PHOTOGRAPHS.split()), *backgrounds]):
            image = Image.open(path).convert("RGB")
            (width, height), half = image.size, min(image.size) * 2 // 3
            for box in (None, (0, 0, half, half), (width - half, height - half, width, height)):
                pixels = np.asarray(image.resize((224, 224), box=box), np.float32) / 255
                x = ((pixels - _MEAN) / _DEVIATION).transpose(2, 0, 1)[None]
                sets[number % 3 == 0 or path in backgrounds].append({"x": np.ascontiguousarray(x)})
        return sets

    def whisper_encoder(self) -> tuple[Calls, Calls]:
        """Every third recording is for judging."""
        if len(paths := sorted(self.speech.rglob("*.wav"))) < 6:
            raise MissingPeerError(f"there are too few wav files in {self.speech}")
        extractor, sets = AutoFeatureExtractor.from_pretrained("openai/whisper-tiny"), ([], [])
        for number, path in enumerate(paths):
            with wave.open(str(path)) as file:
                sound = np.frombuffer(file.readframes(file.getnframes()), "<i2") / 32768
            features = extractor(sound, sampling_rate=16_000, return_tensors="np")
            sets[number % 3 == 2].append({"x": features["input_features"]})
        return sets
