"""Tiny models with random weights. They exercise a server's own code, and hardly the GPU."""

import json
import string
from collections.abc import Iterator
from itertools import chain, count, islice, product
from pathlib import Path

import numpy as np
from gguf import GGUFWriter, PoolingType, TokenType

from regbisect.artifacts.models import store

EDITION = 2  # Raise this with any change here, so that cached copies are made again.
NAMES = ("synthetic", "synthetic-large", "synthetic-embedding")

_BLOCKS = 6  # Fewer blocks leave Gemma 3 without a global-attention layer, and llama.cpp aborts.
_USER_DEFINED = 6200  # about as many added tokens as Gemma 3 has
_OLLAMA_TEMPLATE = (
    "{{ if .Tools }}<start_of_turn>user\n{{ range .Tools }}{{ .Function }}\n{{ end }}"
    "<end_of_turn>\n{{ end }}"
    "{{ range .Messages }}<start_of_turn>{{ .Role }}\n{{ .Content }}"
    '{{ if .ToolCalls }}<tool_call>{{ range .ToolCalls }}{"name": "{{ .Function.Name }}", '
    '"arguments": {{ .Function.Arguments }}}{{ end }}</tool_call>{{ end }}'
    "<end_of_turn>\n{{ end }}"
    "<start_of_turn>model\n"
)
_JINJA_TEMPLATE = (
    "{% for message in messages %}<start_of_turn>{{ message['role'] }}\n"
    "{{ message['content'] }}<end_of_turn>\n{% endfor %}<start_of_turn>model\n"
)


def write_store(name: str, folder: Path) -> None:
    weights = folder / "weights.gguf"
    if name == "synthetic-embedding":
        _save(_embedder(weights))
        layers, family = {}, "bert"
    else:
        vocabulary, width = (262_144, 32) if name == "synthetic-large" else (10_240, 64)
        _save(_generator(weights, vocabulary, width))
        # The model never stops by itself.
        layers = {"template": _OLLAMA_TEMPLATE, "params": json.dumps({"num_predict": 64})}
        family = "gemma3"
    store.write(folder, name, weights, layers, family)
    weights.unlink()


def _generator(path: Path, size: int, width: int) -> GGUFWriter:
    control = ["<pad>", "<eos>", "<bos>", "<unk>", *(f"<reserved{n}>" for n in range(101))]
    control += ["<start_of_turn>", "<end_of_turn>"]  # Servers assume ids 105 and 106 for these.
    added = ["\n", *(f"<unused{n}>" for n in range(_USER_DEFINED - 1))]
    raw = [f"<0x{byte:02X}>" for byte in range(256)]
    special = len(control) + len(added) + len(raw)
    ordinary = list(islice(_pieces(), size - special))
    kinds = zip(
        (TokenType.CONTROL, TokenType.USER_DEFINED, TokenType.BYTE, TokenType.NORMAL),
        (control, added, raw, ordinary),
        strict=True,
    )

    writer = _writer(path, "gemma3", width, context=32768, blocks=_BLOCKS)
    writer.add_key_length(64)
    writer.add_value_length(64)
    writer.add_layer_norm_rms_eps(1e-6)
    writer.add_sliding_window(512)
    writer.add_tokenizer_model("llama")
    writer.add_token_list([*control, *added, *raw, *ordinary])
    writer.add_token_types([kind for kind, tokens in kinds for _ in tokens])
    writer.add_token_scores([0.0] * special + [-float(rank) for rank in range(len(ordinary))])
    writer.add_pad_token_id(0)
    writer.add_eos_token_id(1)
    writer.add_bos_token_id(2)
    writer.add_unk_token_id(3)
    writer.add_add_bos_token(True)
    writer.add_add_space_prefix(False)
    writer.add_chat_template(_JINJA_TEMPLATE)

    chance = np.random.RandomState(0)
    output = chance.normal(0, 0.1, (size, width)).astype(np.float32)
    output[:special] = 0  # Only ordinary pieces get sampled, so replies run to their full length.
    writer.add_tensor("output.weight", output)
    matrices = {"token_embd": (size, width)}
    norms = {"output_norm": width}
    for block in (f"blk.{number}." for number in range(_BLOCKS)):
        matrices |= {f"{block}attn_{part}": (64, width) for part in "qkv"}
        matrices |= {f"{block}ffn_{part}": (4 * width, width) for part in ("gate", "up")}
        matrices |= {f"{block}attn_output": (width, 64), f"{block}ffn_down": (width, 4 * width)}
        norms |= {f"{block}attn_{part}_norm": 64 for part in "qk"}
        norms |= {f"{block}{p}_norm": width for p in ("attn", "post_attention", "ffn", "post_ffw")}
    _add_weights(writer, chance, matrices, norms)
    return writer


def _embedder(path: Path) -> GGUFWriter:
    width, context = 64, 2048
    control = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    ordinary = list(islice(_pieces(), 4091))
    writer = _writer(path, "bert", width, context, blocks=2)
    writer.add_layer_norm_eps(1e-12)
    writer.add_causal_attention(False)
    writer.add_pooling_type(PoolingType.MEAN)
    writer.add_tokenizer_model("bert")
    writer.add_token_list(control + ordinary)
    writer.add_token_types([TokenType.CONTROL] * len(control) + [TokenType.NORMAL] * len(ordinary))
    writer.add_token_type_count(2)
    writer.add_pad_token_id(0)
    writer.add_unk_token_id(1)
    writer.add_bos_token_id(2)
    writer.add_uint32("tokenizer.ggml.cls_token_id", 2)
    writer.add_sep_token_id(3)
    writer.add_mask_token_id(4)

    matrices: dict[str, tuple[int, int]] = {}
    norms = {"token_embd_norm": width}
    for block in ("blk.0.", "blk.1."):
        matrices |= {f"{block}attn_{part}": (width, width) for part in ("q", "k", "v", "output")}
        matrices |= {f"{block}ffn_up": (4 * width, width), f"{block}ffn_down": (width, 4 * width)}
        norms |= {f"{block}{part}_output_norm": width for part in ("attn", "layer")}
    for name, size in ({name: shape[0] for name, shape in matrices.items()} | norms).items():
        writer.add_tensor(f"{name}.bias", np.zeros(size, np.float32))
    tables = {"token_embd": 4096, "token_types": 2, "position_embd": context}
    matrices |= {name: (rows, width) for name, rows in tables.items()}
    _add_weights(writer, np.random.RandomState(0), matrices, norms)
    return writer


def _pieces() -> Iterator[str]:
    """Single characters, then ever longer runs of letters, each with and without a space."""
    runs = (
        "".join(letters)
        for length in count(1)
        for letters in product(string.ascii_lowercase, repeat=length)
    )
    singles = "▁" + string.ascii_uppercase + string.digits + string.punctuation
    return chain(singles, (piece for run in runs for piece in (run, f"▁{run}")))


def _writer(path: Path, architecture: str, width: int, context: int, blocks: int) -> GGUFWriter:
    writer = GGUFWriter(path, architecture)
    writer.add_name("regbisect synthetic")
    writer.add_file_type(0)
    writer.add_context_length(context)
    writer.add_embedding_length(width)
    writer.add_feed_forward_length(4 * width)
    writer.add_block_count(blocks)
    writer.add_head_count(1)
    writer.add_head_count_kv(1)
    return writer


def _add_weights(
    writer: GGUFWriter,
    chance: np.random.RandomState,
    matrices: dict[str, tuple[int, int]],
    norms: dict[str, int],
) -> None:
    for name, shape in matrices.items():
        writer.add_tensor(f"{name}.weight", chance.normal(0, 0.1, shape).astype(np.float32))
    for name, size in norms.items():
        writer.add_tensor(f"{name}.weight", np.ones(size, np.float32))


def _save(writer: GGUFWriter) -> None:
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
