"""Tiny models with real architectures and random weights, to stand for what people serve. b9222 loads them all.

hybrid.gguf     Qwen3.5 with an MTP layer: `--spec-type draft-mtp`
projector.gguf  a Gemma 3 projector for it: `--mmproj`. Only it has a 64x176 matrix
embed.gguf      BERT: `--embedding`. Only it and the next have a 64x208 matrix
rerank.gguf     BERT with a classifier: `--reranking`
"""

import string
from pathlib import Path

import gguf
import numpy

from .parts import made


class Model:
    def __init__(self, path: Path, architecture: str, prefix: str = "", **numbers: int) -> None:
        self.file, self.random = gguf.GGUFWriter(path, architecture), numpy.random.default_rng(2)
        for name, value in numbers.items():
            self.file.add_uint32(f"{prefix or architecture}.{name.replace('__', '.')}", value)

    def weights(self, name: str, *shape: int, gain: float = 1, exact: bool = False) -> None:
        values = self.random.standard_normal(shape[::-1], numpy.float32) * gain / shape[0] ** 0.5
        self.file.add_tensor(name, values if exact or len(shape) == 1 else values.astype(numpy.float16))

    def constant(self, name: str, width: int, value: float = 1) -> None:
        self.file.add_tensor(name, numpy.full(width, value, numpy.float32))

    def linear(self, name: str, inputs: int, outputs: int) -> None:
        self.weights(f"{name}.weight", inputs, outputs)
        self.weights(f"{name}.bias", outputs)

    def layer_norm(self, name: str, width: int) -> None:
        self.constant(f"{name}.weight", width)
        self.constant(f"{name}.bias", width, 0)

    def close(self) -> None:
        self.file.write_header_to_file()
        self.file.write_kv_data_to_file()
        self.file.write_tensors_to_file()
        self.file.close()


def hybrid(path: Path) -> None:
    m = Model(
        path, "qwen35", context_length=262144, embedding_length=256, feed_forward_length=256, block_count=3,
        nextn_predict_layers=1, attention__head_count=4, attention__head_count_kv=2, attention__key_length=64,
        attention__value_length=64, rope__dimension_count=64, full_attention_interval=2, ssm__conv_kernel=4,
        ssm__inner_size=512, ssm__state_size=128, ssm__time_step_rank=4, ssm__group_count=2,
    )  # fmt: skip
    m.file.add_layer_norm_rms_eps(1e-6)
    m.file.add_array("qwen35.rope.dimension_sections", [11, 11, 10, 0])
    m.file.add_tokenizer_model("llama")
    m.file.add_token_list(["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))])
    m.file.add_token_types([2, 3, 3] + [6] * 256)
    m.weights("token_embd.weight", 256, 259, gain=16)
    m.weights("output.weight", 256, 259, gain=4)
    m.constant("output_norm.weight", 256)
    for block in ("blk.0", "blk.1", "blk.2"):
        for name in ("attn_norm", "post_attention_norm"):
            m.constant(f"{block}.{name}.weight", 256)
        for name in ("ffn_gate", "ffn_up", "ffn_down"):
            m.weights(f"{block}.{name}.weight", 256, 256)
    for name, shape in {"attn_qkv": (256, 1024), "attn_gate": (256, 512), "ssm_out": (512, 256)}.items():
        m.weights(f"blk.0.{name}.weight", *shape)
    for name, shape in {"ssm_conv1d": (4, 1024), "ssm_alpha": (256, 4), "ssm_beta": (256, 4)}.items():
        m.weights(f"blk.0.{name}.weight", *shape, exact=True)
    m.weights("blk.0.ssm_dt.bias", 4)
    m.constant("blk.0.ssm_a", 4, -0.05)
    m.constant("blk.0.ssm_norm.weight", 128)
    for block in ("blk.1", "blk.2"):
        for name, outputs in {"attn_q": 512, "attn_k": 128, "attn_v": 128, "attn_output": 256}.items():
            m.weights(f"{block}.{name}.weight", 256, outputs)
        for name in ("attn_q_norm", "attn_k_norm"):
            m.constant(f"{block}.{name}.weight", 64, 1.4)
    m.weights("blk.2.nextn.eh_proj.weight", 512, 256)
    for name in ("enorm", "hnorm", "shared_head_norm"):
        m.constant(f"blk.2.nextn.{name}.weight", 256)
    m.close()


def projector(path: Path) -> None:
    m = Model(
        path, "clip", "clip.vision", image_size=70, patch_size=14, embedding_length=64, feed_forward_length=176,
        projection_dim=256, block_count=2, attention__head_count=2, projector__scale_factor=1,
    )  # fmt: skip
    m.file.add_bool("clip.has_vision_encoder", True)
    m.file.add_bool("clip.use_gelu", True)
    m.file.add_string("clip.projector_type", "gemma3")
    m.file.add_float32("clip.vision.attention.layer_norm_epsilon", 1e-6)
    for name in ("image_mean", "image_std"):
        m.file.add_array(f"clip.vision.{name}", [0.5] * 3)
    m.weights("v.patch_embd.weight", 14, 14, 3, 64, gain=0.1)
    m.weights("v.patch_embd.bias", 64)
    m.weights("v.position_embd.weight", 64, 25, exact=True)
    m.layer_norm("v.post_ln", 64)
    encoder(m, "v.blk", "attn_out", ("ln1", "ln2"), 176)
    m.weights("mm.input_projection.weight", 256, 64)
    m.constant("mm.soft_emb_norm.weight", 64)
    m.close()


def bert(path: Path, pooling: gguf.PoolingType) -> None:
    m = Model(
        path,
        "bert",
        context_length=512,
        embedding_length=64,
        feed_forward_length=208,
        block_count=2,
        attention__head_count=2,
    )
    m.file.add_layer_norm_eps(1e-12)
    m.file.add_causal_attention(False)
    m.file.add_pooling_type(pooling)
    special = ["[PAD]", *(f"[u{number}]" for number in range(99)), "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    tokens = [*special, *(f"\u2581{letter}" for letter in string.ascii_lowercase), *string.ascii_lowercase]
    m.file.add_tokenizer_model("bert")
    m.file.add_token_list(tokens)
    m.file.add_token_types([3] * len(special) + [1] * 52)
    m.file.add_token_type_count(2)
    m.file.add_eos_token_id(102)
    m.weights("token_embd.weight", 64, len(tokens), gain=8)
    m.weights("token_types.weight", 64, 2, exact=True)
    m.weights("position_embd.weight", 64, 512, exact=True)
    m.layer_norm("token_embd_norm", 64)
    encoder(m, "blk", "attn_output", ("attn_output_norm", "layer_output_norm"), 208)
    if pooling == gguf.PoolingType.RANK:
        m.linear("cls", 64, 64)
        m.linear("cls.output", 64, 1)
    m.close()


def encoder(m: Model, prefix: str, output: str, norms: tuple[str, str], hidden: int) -> None:
    for block in (f"{prefix}.0", f"{prefix}.1"):
        for name in ("attn_q", "attn_k", "attn_v", output):
            m.linear(f"{block}.{name}", 64, 64)
        for name in norms:
            m.layer_norm(f"{block}.{name}", 64)
        m.linear(f"{block}.ffn_up", 64, hidden)
        m.linear(f"{block}.ffn_down", hidden, 64)


def write(folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    hybrid(folder / "hybrid.gguf")
    projector(folder / "projector.gguf")
    bert(folder / "embed.gguf", gguf.PoolingType.MEAN)
    bert(folder / "rerank.gguf", gguf.PoolingType.RANK)


def stand_in(name: str) -> Path:
    return made(Path(__file__).read_text(), write) / f"{name}.gguf"
