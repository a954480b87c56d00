"""Download SmolLM2-135M-Instruct and write it as a GGUF file for llama.cpp, without PyTorch.

It runs in an environment of its own: `python convert.py OUTPUT`.
"""

import json
import sys
from pathlib import Path

import gguf
import ml_dtypes  # noqa: F401  (teaches numpy the weights' type, bfloat16)
import numpy
from huggingface_hub import snapshot_download
from safetensors.numpy import load_file

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
FILES = ["config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"]


def write_shape(writer, config):
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(float(config["rope_theta"]))


def write_tokenizer(writer, config, tokenizer, template):
    by_id = {id: token for token, id in tokenizer["model"]["vocab"].items()}
    kinds = dict.fromkeys(sorted(by_id), gguf.TokenType.NORMAL)
    kinds.update({token["id"]: gguf.TokenType.CONTROL for token in tokenizer["added_tokens"]})
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list([by_id[id] for id in kinds])
    writer.add_token_types(list(kinds.values()))
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(template)


def interleave(weights, heads):
    """llama.cpp rotates neighbouring rows of a head, where Transformers rotates its two halves."""
    rows = numpy.arange(len(weights)).reshape(heads, 2, -1).transpose(0, 2, 1)
    return weights[rows.ravel()]


def write_weights(writer, config, tensors):
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    rotated = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    for name, tensor in tensors.items():
        weights = tensor.astype(numpy.float32)
        if heads := rotated.get(name.split(".")[-2]):
            weights = interleave(weights, heads)
        kind = gguf.GGMLQuantizationType["Q8_0" if weights.ndim > 1 else "F32"]
        target = names.get_name(name, try_suffixes=[".weight"])
        writer.add_tensor(target, gguf.quantize(weights, kind), raw_dtype=kind)


def convert(output):
    folder = output.parent / "download"
    snapshot_download(REPOSITORY, local_dir=folder, allow_patterns=FILES)
    config, tokenizer, settings = (json.loads((folder / name).read_bytes()) for name in FILES[:3])
    unfinished = output.with_suffix(".part")
    writer = gguf.GGUFWriter(unfinished, "llama")
    write_shape(writer, config)
    write_tokenizer(writer, config, tokenizer, settings["chat_template"])
    write_weights(writer, config, load_file(folder / FILES[3]))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    unfinished.replace(output)


if __name__ == "__main__":
    convert(Path(sys.argv[1]))
