"""Trained models from Hugging Face, converted by llama.cpp's own script. All three are under Apache-2.0."""

from pathlib import Path

from huggingface_hub import snapshot_download

from . import newest
from .parts import cached, conda, sh

GRANITE = "ibm-granite/granite-3.1-1b-a400m-instruct"
SMOLLM2 = "HuggingFaceTB/SmolLM2-360M-Instruct"
SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"


def convert(repository: str, to: Path, *flags: str) -> None:
    python = conda("converter", "pytorch=*=cpu*", "transformers", "sentencepiece") / "bin/python"
    weights = snapshot_download(repository, allow_patterns=["*.json", "*.txt", "*.safetensors"], ignore_patterns="*/*")
    sh(python, newest.source_tree() / "convert_hf_to_gguf.py", weights, "--outfile", to, *flags)


def in_q4_0(repository: str) -> Path:
    def write(path: Path) -> None:
        whole = path.with_name("f16.gguf")
        convert(repository, whole, "--outtype", "f16")
        sh(newest.cpu_bundle() / "llama-quantize", whole, path, "Q4_0")

    return cached(f"trained/{repository.split('/')[1]}-Q4_0.gguf", write)


def granite() -> Path:
    """A mixture of experts that uses 8 of 32, with a chat template and tools."""
    return in_q4_0(GRANITE)


def smollm2() -> Path:
    """A dense model with a chat template."""
    return in_q4_0(SMOLLM2)


def smolvlm() -> Path:
    """A model that sees, with `smolvlm_projector`."""
    return cached("trained/SmolVLM-Q8_0.gguf", lambda path: convert(SMOLVLM, path, "--outtype", "q8_0"))


def smolvlm_projector() -> Path:
    return cached(
        "trained/mmproj-SmolVLM-Q8_0.gguf", lambda path: convert(SMOLVLM, path, "--outtype", "q8_0", "--mmproj")
    )
