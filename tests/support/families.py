"""A tiny random model of each of the popular families."""

import io
import json
import shutil

import sentencepiece
import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForSeq2SeqLM, AutoTokenizer

from tests.support.tiny import TEMPLATE, byte_tokenizer, records_of

DENSE = {
    **{"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "head_dim": 16},
    **{"num_attention_heads": 2, "num_key_value_heads": 1, "initializer_range": 0.1},
}
ALTERNATING = DENSE | {"layer_types": ["sliding_attention", "full_attention"], "sliding_window": 16}
EXPERTS = {"num_experts_per_tok": 2, "moe_intermediate_size": 16}
LATENT = {"kv_lora_rank": 8, "q_lora_rank": 8, "qk_rope_head_dim": 8, "qk_nope_head_dim": 8, "v_head_dim": 8}
LINEAR = {
    "linear_key_head_dim": 8,
    "linear_value_head_dim": 8,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 2,
}
EYES = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
FAMILIES = {
    "Llama": ("llama", DENSE),
    "Mistral": ("mistral", DENSE),
    "Mixtral": ("mixtral", DENSE | {"num_local_experts": 4}),
    "Qwen2": ("qwen2", DENSE),
    "Qwen3": ("qwen3", DENSE),
    "Qwen3-MoE": ("qwen3_moe", DENSE | EXPERTS | {"num_experts": 4}),
    "Qwen3.5": ("qwen3_5_text", DENSE | LINEAR | {"layer_types": ["linear_attention", "full_attention"]}),
    "Gemma 2": ("gemma2", ALTERNATING),
    "Gemma 3": (
        "gemma3",
        {"text_config": ALTERNATING, "vision_config": EYES | {"image_size": 28}, "mm_tokens_per_image": 4},
    ),
    "Gemma 4": (
        "gemma4",
        {
            "text_config": ALTERNATING
            | {"global_head_dim": 16, "hidden_size_per_layer_input": 8, "vocab_size_per_layer_input": 640},
            "vision_config": EYES | {"head_dim": 8, "num_key_value_heads": 2, "position_embedding_size": 8},
            "audio_config": None,
        },
    ),
    "Phi-3": ("phi3", DENSE),
    "OLMo 2": ("olmo2", DENSE),
    "Granite": ("granite", DENSE),
    "GPT-NeoX": (
        "gpt_neox",
        {key: size for key, size in DENSE.items() if key not in ("head_dim", "num_key_value_heads")},
    ),
    "gpt-oss": ("gpt_oss", ALTERNATING | {"num_local_experts": 4, "num_experts_per_tok": 2}),
    "DeepSeek-V3": (
        "deepseek_v3",
        DENSE
        | EXPERTS
        | LATENT
        | {
            "head_dim": 8,
            "num_key_value_heads": 2,
            "n_routed_experts": 4,
            "n_group": 1,
            "topk_group": 1,
            "first_k_dense_replace": 1,
        },
    ),
    "mT5": (
        "mt5",
        {"d_model": 32, "d_kv": 16, "d_ff": 48, "num_layers": 2, "num_heads": 2, "decoder_start_token_id": 0},
    ),
    "T5Gemma": ("t5gemma", {"encoder": ALTERNATING, "decoder": ALTERNATING}),
}


def write_family(name, folder):
    """Its weights are in bf16, as those of most published models are."""
    kind, shape = FAMILIES[name]
    writes_alone = kind not in ("mt5", "t5gemma")
    if kind == "mt5":
        tokenizer = write_sentencepiece(folder)
    else:
        tokenizer = byte_tokenizer("<|user|>", "<|assistant|>", "<|stop|>", "<pad>")
        tokenizer.pad_token, tokenizer.chat_template = "<pad>", TEMPLATE if writes_alone else None
        tokenizer.save_pretrained(folder)
    end = tokenizer.eos_token_id
    tokens = {
        "vocab_size": 640,
        "pad_token_id": tokenizer.pad_token_id,
        "eos_token_id": end,
        "bos_token_id": end,
    }
    parts = {key: shape[key] | tokens for key in ("text_config", "encoder", "decoder") if key in shape}
    config = AutoConfig.for_model(kind, **shape | parts | ({} if "text_config" in shape else tokens))
    torch.manual_seed(0)
    model = (AutoModelForCausalLM if writes_alone else AutoModelForSeq2SeqLM).from_config(config)
    model.bfloat16().save_pretrained(folder)
    return folder


OWN_CODE = """
import os, pathlib
from transformers import LlamaConfig, LlamaForCausalLM

if "CODE_RAN" in os.environ:
    pathlib.Path(os.environ["CODE_RAN"]).touch()

class OwnConfig(LlamaConfig):
    model_type = "own"

class OwnModel(LlamaForCausalLM):
    config_class = OwnConfig
"""


def write_with_own_code(chat_model, folder):
    """The tiny chat model, as one of a kind that transformers does not know."""
    shutil.copytree(chat_model, folder)
    (folder / "own.py").write_text(OWN_CODE)
    classes = {"AutoConfig": "own.OwnConfig", "AutoModelForCausalLM": "own.OwnModel"}
    config = json.loads((folder / "config.json").read_text())
    config |= {"model_type": "own", "architectures": ["OwnModel"], "auto_map": classes}
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def write_sentencepiece(folder):
    """A tokenizer that has SentencePiece's own file, and no tokenizer.json."""
    texts = [
        f"question: {row.question} context: {row.context} unanswerable"
        for row in records_of("upstream")[:200]
    ]
    special = {"pad_id": 0, "eos_id": 1, "unk_id": 2, "bos_id": -1}
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(texts),
        model_writer=(model := io.BytesIO()),
        vocab_size=200,
        hard_vocab_limit=False,
        minloglevel=2,
        **special,
    )
    folder.mkdir(exist_ok=True)
    (folder / "spiece.model").write_bytes(model.getvalue())
    (folder / "tokenizer_config.json").write_text('{"tokenizer_class": "T5Tokenizer", "extra_ids": 0}')
    return AutoTokenizer.from_pretrained(folder)
