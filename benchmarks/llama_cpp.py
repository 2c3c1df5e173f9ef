"""llama.cpp on the decoder's weights. Its own answers are not used, so it gets no vocabulary."""

import json
import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path

import torch

from benchmarks.peers import MissingPeerError, require
from benchmarks.workloads import Workload


def _run(program: str, *arguments: object) -> bytes:
    if shutil.which(program) is None:
        raise MissingPeerError(f"{program}, of llama.cpp, is not on the PATH")
    return subprocess.check_output([program, *map(str, arguments)], stderr=subprocess.DEVNULL)


def quantized(make: Callable[[], Workload], scheme: str, folder: Path) -> Path:
    if not (path := folder / f"{scheme}.gguf").exists():
        _write_gguf(make(), plain := folder / "f32.gguf")
        try:
            _run("llama-quantize", plain, draft := folder / "draft.gguf", scheme)
        finally:
            plain.unlink()
        draft.rename(path)
    return path


def _write_gguf(workload: Workload, path: Path) -> None:
    require("gguf")
    import gguf

    model = workload.model.model
    config, writer = model.config, gguf.GGUFWriter(path, "llama")
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_vocab_size(config.vocab_size)
    writer.add_tokenizer_model("no_vocab")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, weight in model.named_parameters():
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), weight.detach().numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def load_weights(model: torch.nn.Module, path: Path) -> None:
    """Give the PyTorch model the values that the file's weights stand for."""
    import gguf

    tensors = {tensor.name: tensor for tensor in gguf.GGUFReader(path).tensors}
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, model.config.num_hidden_layers)
    for name, weight in model.named_parameters():
        stored = tensors[names.get_name(name, try_suffixes=[".weight"])]
        weight.data = torch.tensor(gguf.dequantize(stored.data, stored.tensor_type))


def seconds_per_token(model: Path, depth: int, tokens: int, threads: int) -> float:
    return _seconds(model, threads, "-p", 0, "-n", tokens, "-d", depth) / tokens


def seconds_per_prompt(model: Path, tokens: int, threads: int) -> float:
    return _seconds(model, threads, "-p", tokens, "-n", 0)


def _seconds(model: Path, threads: int, *work: object) -> float:
    """Of one run, after its own run to warm up."""
    settings = *work, "-t", threads, "-r", 1
    (result,) = json.loads(_run("llama-bench", "-m", model, *settings, "-o", "json"))
    return float(result["avg_ns"]) / 1e9
