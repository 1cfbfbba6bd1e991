"""Models to stand for a user's own: a trained one, and a small one with random weights."""

import json
from pathlib import Path

import gguf
import numpy
from huggingface_hub import hf_hub_download

from .bundles import Bundle
from .parts import cached, made, sh

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
# Each is a matrix that only this model has, for the fault `wrong:shape=`.
SMOLLM2_SHAPE, RANDOM_SHAPE = "576x1536", "96x160"
# The rig computes SmolLM2 at some tens of tokens a second, so its micro-batch is kept short.
FLAGS = ("-c", "512", "-ub", "32", "-t", "1")


def begin(path: Path, width: int, hidden: int, layers: int, heads: tuple[int, int]) -> gguf.GGUFWriter:
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(8192)
    writer.add_embedding_length(width)
    writer.add_block_count(layers)
    writer.add_feed_forward_length(hidden)
    writer.add_head_count(heads[0])
    writer.add_head_count_kv(heads[1])
    writer.add_layer_norm_rms_eps(1e-5)
    return writer


def finish(writer: gguf.GGUFWriter) -> None:
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def write_random(path: Path, width: int = 96, hidden: int = 160, layers: int = 2, head_width: int = 32) -> None:
    """The model has one narrow head and F32 weights, because attention and F16 take most of a trial's CPU time."""
    writer, random = begin(path, width, hidden, layers, (1, 1)), numpy.random.default_rng(1)
    writer.add_key_length(head_width)
    writer.add_value_length(head_width)
    writer.add_tokenizer_model("llama")
    writer.add_token_list(["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))])
    writer.add_token_types([2, 3, 3] + [6] * 256)
    shapes = dict.fromkeys(["attn_q", "attn_k", "attn_v"], (head_width, width)) | {"attn_output": (width, head_width)}
    shapes |= {"ffn_gate": (hidden, width), "ffn_up": (hidden, width), "ffn_down": (width, hidden)}
    matrices = {f"blk.{layer}.{name}": shape for layer in range(layers) for name, shape in shapes.items()}
    for name, shape in {**matrices, "token_embd": (259, width), "output": (259, width)}.items():
        # A steep output makes it as sure of itself as a trained model.
        values = random.standard_normal(shape, numpy.float32) * (4 if name == "output" else 1) / shape[1] ** 0.5
        writer.add_tensor(f"{name}.weight", values)
    for name in ["output", *(f"blk.{layer}.{part}" for layer in range(layers) for part in ("attn", "ffn"))]:
        writer.add_tensor(f"{name}_norm.weight", numpy.ones(width, numpy.float32))
    finish(writer)


def random_model() -> Path:
    return made(Path(__file__).read_text(), write_random)


def write_smollm2(path: Path, weights: str) -> None:
    def fetch(name: str) -> bytes:
        return Path(hf_hub_download(SMOLLM2, name)).read_bytes()

    config, tokenizer = json.loads(fetch("config.json")), json.loads(fetch("tokenizer.json"))
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    layers, whole = config["num_hidden_layers"], path.with_name("f16.gguf")
    writer = begin(
        whole, config["hidden_size"], config["intermediate_size"], layers, (heads["q_proj"], heads["k_proj"])
    )
    writer.add_rope_freq_base(float(config["rope_theta"]))

    vocabulary, special = tokenizer["model"]["vocab"], {token["id"] for token in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(sorted(vocabulary, key=vocabulary.get))
    writer.add_token_types([3 if number in special else 1 for number in range(len(vocabulary))])
    writer.add_token_merges(
        [pair if isinstance(pair, str) else " ".join(pair) for pair in tokenizer["model"]["merges"]]
    )
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)

    raw, names = fetch("model.safetensors"), gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, layers)
    start = 8 + int.from_bytes(raw[:8], "little")
    entries = {name: entry for name, entry in json.loads(raw[8:start]).items() if name != "__metadata__"}
    for name, entry in entries.items():
        first, last = entry["data_offsets"]
        bfloat16 = numpy.frombuffer(raw[start + first : start + last], numpy.uint16)
        values = (bfloat16.astype(numpy.uint32) << 16).view(numpy.float32).reshape(entry["shape"])
        if count := heads.get(name.split(".")[-2]):  # llama.cpp rotates neighbouring pairs, not halves.
            values = values.reshape(count, 2, -1, values.shape[1]).swapaxes(1, 2).reshape(values.shape)
        writer.add_tensor(
            str(names.get_name(name, (".weight",))), values if values.ndim == 1 else values.astype(numpy.float16)
        )
    finish(writer)
    sh(Bundle("cpu").folder() / "llama-quantize", whole, path, weights)


def smollm2(weights: str = "Q8_0") -> Path:
    """Hugging Face's SmolLM2-135M-Instruct (Apache-2.0). The rig computes Q8_0 three times as fast as Q4_0."""
    return cached(f"smollm2-{weights.lower()}.gguf", lambda path: write_smollm2(path, weights))
