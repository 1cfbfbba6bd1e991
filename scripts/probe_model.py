"""Writes the probe: a constructed, untrained llama model whose greedy output is known by arithmetic.

usage: scripts/with-tools python scripts/probe_model.py FOLDER   writes probe.gguf.zst and probe.json there

Over the 16 hex digits, modulo 16:
    u[t]   = x[t] + 3 x[t-1] + 1       layer 0: attention fetches x[t-1], and the FFN looks the sum up
    x[t+1] = 5 u[t] + u[t-40] + 7      layer 1: attention fetches u[t-40], and the FFN looks the sum up
"""

import json
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from gguf.constants import GGMLQuantizationType as Type
from gguf.gguf_writer import GGUFWriter
from gguf.quants import quantize
from numpy.typing import NDArray

Array = NDArray[Any]

WIDTH, HEADS, KV_HEADS, HEAD_WIDTH, ROPE_BASE = 256, 4, 2, 64, 10000.0
LAG, PROMPT_LENGTH, ANSWER_LENGTH, DIGITS = 40, 64, 48, "0123456789abcdef"
WINNING_LOGIT = 20
# The residual stream's slots, of 16 directions each, and one constant direction.
X, PREVIOUS_X, U, LAGGED_U, OUTPUT, CONSTANT = 0, 16, 32, 48, 64, 80
MATRICES = ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down")


@dataclass
class Layer:
    source: int
    fetched: int
    result: int
    lag: int
    rule: Callable[[int, int], int]
    directions_set: int
    """On entry. RMS norm multiplies by sqrt(WIDTH / this), which each matrix divides out."""
    types: str
    """Of `MATRICES`, mixed so that each kind of product is needed."""


LAYERS = (
    Layer(X, PREVIOUS_X, U, 1, lambda a, b: (a + 3 * b + 1) % 16, 2, "Q8_0 Q8_0 F16 Q4_K Q4_K F16 Q8_0"),
    Layer(U, LAGGED_U, OUTPUT, LAG, lambda a, b: (5 * a + b + 7) % 16, 4, "Q4_K Q8_0 Q4_K Q8_0 Q8_0 Q4_K Q4_K"),
)


def pseudo_random(count: int, state: int) -> Array:
    numbers = []
    for _ in range(count):
        state = (state * 6364136223846793005 + 1442695040888963407) % 2**64
        numbers.append(state >> 33)
    return np.array(numbers)


def hadamard(size: int) -> Array:
    signs = [[1 - 2 * ((row & column).bit_count() & 1) for column in range(size)] for row in range(size)]
    return np.asarray(np.array(signs) / np.sqrt(size))


# Dense unit vectors, so that no weight is trivially zero: one for each residual direction, one for each value code.
DIRECTION = hadamard(WIDTH) * (1 - 2 * (pseudo_random(WIDTH, 1) & 1))
VALUE_CODE = hadamard(HEAD_WIDTH)


def steps(values: Array, step: Array, most: int) -> Array:
    ratio = np.divide(values, step, out=np.zeros(np.broadcast(values, step).shape), where=step > 0)
    return np.asarray(np.rint(ratio).clip(0, most), dtype=np.uint8)


def q4_k(weights: Array) -> Array:
    """The gguf package cannot write Q4_K. A block is two f16 units, 8 six-bit scales and minimums, and 256 nibbles."""
    groups = weights.reshape(-1, 8, 32)
    low = np.maximum(-groups.min(2), 0)
    step = (groups.max(2) + low).clip(0) / 15
    scale_unit, low_unit = ((part.max(1) / 63).astype(np.float16)[:, None] for part in (step, low))
    scales, lows = steps(step, scale_unit.astype(float), 63), steps(low, low_unit.astype(float), 63)
    shifted = groups + (low_unit.astype(float) * lows)[..., None]
    nibbles = steps(shifted, (scale_unit.astype(float) * scales)[..., None], 15)
    six_bit = [part[:, :4] | (part[:, 4:] >> 4) << 6 for part in (scales, lows)]
    six_bit.append((scales[:, 4:] & 15) | (lows[:, 4:] & 15) << 4)
    packed = (nibbles[:, 0::2] | nibbles[:, 1::2] << 4).reshape(-1, 128)
    block = [scale_unit.view(np.uint8), low_unit.view(np.uint8), *six_bit, packed]
    return np.hstack(block).reshape(weights.shape[0], -1)


def matrices(layer: Layer) -> list[Array]:
    attention_gain, ffn_gain = np.sqrt(layer.directions_set / WIDTH), np.sqrt((layer.directions_set + 1) / WIDTH)
    # Attention goes by position alone: the score is 12 * sum(cos(angle * (distance - lag))).
    query, key = np.zeros((HEADS, HEAD_WIDTH)), np.zeros((KV_HEADS, HEAD_WIDTH))
    amplitude = np.sqrt(12 * np.sqrt(HEAD_WIDTH))
    for pair in range(16):
        angle = ROPE_BASE ** (-2 * pair / HEAD_WIDTH) * layer.lag
        key[:, 2 * pair] = amplitude
        query[:, 2 * pair], query[:, 2 * pair + 1] = amplitude * np.cos(angle), -amplitude * np.sin(angle)
    # Each head carries four symbols, so that every head matters.
    value, output = np.zeros((KV_HEADS, HEAD_WIDTH, WIDTH)), np.zeros((WIDTH, HEADS, HEAD_WIDTH))
    for symbol in range(16):
        value[symbol // 8] += np.outer(VALUE_CODE[symbol + 1], DIRECTION[layer.source + symbol]) * attention_gain * 8
        output[:, symbol // 4] += np.outer(DIRECTION[layer.fetched + symbol], VALUE_CODE[symbol + 1]) / 8
    # One SwiGLU neuron for each pair of symbols.
    pairs = [(own, other) for own in range(16) for other in range(16)]
    return [
        np.outer(query, DIRECTION[CONSTANT]) * attention_gain,
        np.outer(key, DIRECTION[CONSTANT]) * attention_gain,
        value.reshape(-1, WIDTH),
        output.reshape(WIDTH, -1),
        np.array([DIRECTION[layer.source + own] * 8 * ffn_gain for own, _ in pairs]),
        np.array([DIRECTION[layer.fetched + other] * ffn_gain for _, other in pairs]),
        np.array([DIRECTION[layer.result + layer.rule(own, other)] / 8 for own, other in pairs]).T,
    ]


def question() -> dict[str, str]:
    x = [int(number) % 16 for number in pseudo_random(PROMPT_LENGTH, 2)]
    while len(x) < PROMPT_LENGTH + ANSWER_LENGTH:
        now, lagged = (LAYERS[0].rule(x[at], x[at - 1]) for at in (-1, -1 - LAG))
        x.append(LAYERS[1].rule(now, lagged))
    text = "".join(DIGITS[digit] for digit in x)
    return {"prompt": text[:PROMPT_LENGTH], "expected": text[PROMPT_LENGTH:]}


def describe(writer: GGUFWriter, tokens: list[str]) -> None:
    writer.add_name("probe")
    writer.add_context_length(256)
    writer.add_embedding_length(WIDTH)
    writer.add_block_count(len(LAYERS))
    writer.add_feed_forward_length(16 * 16)
    writer.add_head_count(HEADS)
    writer.add_head_count_kv(KV_HEADS)
    writer.add_layer_norm_rms_eps(1e-7)
    writer.add_rope_dimension_count(HEAD_WIDTH)
    writer.add_rope_freq_base(ROPE_BASE)
    writer.add_tokenizer_model("llama")
    writer.add_token_list(tokens)
    writer.add_token_scores([0.0] * len(tokens))
    writer.add_token_types([2, 3, 3] + [6] * 256)
    writer.add_unk_token_id(0)
    writer.add_bos_token_id(1)
    writer.add_eos_token_id(2)
    writer.add_add_bos_token(False)
    writer.add_add_space_prefix(False)


def write_model(path: Path) -> None:
    tokens = ["<unk>", "<s>", "</s>"] + [f"<0x{byte:02X}>" for byte in range(256)]
    embedding, head = np.tile(DIRECTION[CONSTANT], (len(tokens), 1)), np.zeros((len(tokens), WIDTH))
    for symbol, digit in enumerate(DIGITS):
        embedding[3 + ord(digit)] += DIRECTION[X + symbol]
        head[3 + ord(digit)] = DIRECTION[OUTPUT + symbol] * WINNING_LOGIT * np.sqrt(6 / WIDTH)
    tensors = [("token_embd", embedding, "Q8_0"), ("output_norm", np.ones(WIDTH), "F32"), ("output", head, "Q8_0")]
    for index, layer in enumerate(LAYERS):
        tensors += [(f"blk.{index}.{norm}", np.ones(WIDTH), "F32") for norm in ("attn_norm", "ffn_norm")]
        tensors += zip((f"blk.{index}.{name}" for name in MATRICES), matrices(layer), layer.types.split(), strict=True)

    writer = GGUFWriter(path, "llama")
    describe(writer, tokens)
    for name, weights, kind in tensors:
        floats = np.ascontiguousarray(weights, dtype=np.float32)
        data = q4_k(floats) if kind == "Q4_K" else quantize(floats, Type[kind])
        writer.add_tensor(f"{name}.weight", data, raw_dtype=Type[kind])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    folder = Path(sys.argv[1])
    write_model(folder / "probe.gguf")
    subprocess.run(["zstd", "-19", "--quiet", "--force", "--rm", folder / "probe.gguf"], check=True)
    (folder / "probe.json").write_text(json.dumps(question()))


if __name__ == "__main__":
    main()
