"""A tiny random model of each of the popular families."""

import io
import json
import shutil

import sentencepiece
import torch
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForSeq2SeqLM,
    AutoTokenizer,
    M2M100Tokenizer,
    MBart50Tokenizer,
    NllbTokenizer,
)

from sim.tasks.qa import generated
from tests.support.tiny import TEMPLATE, byte_tokenizer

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
TRANSLATOR = {
    **{"d_model": 32, "encoder_ffn_dim": 48, "decoder_ffn_dim": 48, "encoder_layers": 1, "decoder_layers": 1},
    **{
        "encoder_attention_heads": 2,
        "decoder_attention_heads": 2,
        "init_std": 0.3,
        "decoder_start_token_id": 2,
    },
}
GERMAN = {"M2M100": "__de__", "NLLB": "deu_Latn", "mBART-50": "de_DE"}
"""The token that each translation model is forced to begin with. Its tokenizer has no target language."""
THINKING = TEMPLATE.replace(
    "<|assistant|>", "<|assistant|>{% if enable_thinking is defined and not enable_thinking %}ada:{% endif %}"
)
"""Like Qwen3's and SmolLM3's, it makes another prompt unless it is told not to reason."""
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
    "SmolLM3": ("smollm3", DENSE),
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
    "M2M100": ("m2m_100", TRANSLATOR),
    "NLLB": ("m2m_100", TRANSLATOR),
    "mBART-50": ("mbart", TRANSLATOR),
}


def write_family(name, folder, **changes):
    """Its weights are in bf16, as those of most published models are."""
    kind, shape = FAMILIES[name]
    shape = shape | changes
    writes_alone = kind not in ("mt5", "t5gemma", "m2m_100", "mbart")
    if kind == "mt5":
        tokenizer = write_sentencepiece(folder)
    elif name in GERMAN:
        tokenizer = write_translators_tokenizer(name, folder)
    else:
        tokenizer = byte_tokenizer("<|user|>", "<|assistant|>", "<|stop|>", "<pad>")
        tokenizer.pad_token, tokenizer.chat_template = "<pad>", TEMPLATE if writes_alone else None
        if name in ("Qwen3", "Qwen3-MoE", "Qwen3.5", "SmolLM3"):
            tokenizer.chat_template = THINKING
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
    if name in GERMAN:
        model.generation_config.forced_bos_token_id = tokenizer.convert_tokens_to_ids(GERMAN[name])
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


def sentencepiece_model():
    texts = [
        f"question: {row.question} context: {row.context} unanswerable"
        for row in generated.records("upstream")[:200]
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
    return model.getvalue()


def write_translators_tokenizer(name, folder):
    model = sentencepiece.SentencePieceProcessor(model_proto=sentencepiece_model())
    pieces = ["<s>", "<pad>", "</s>", "<unk>", *map(model.id_to_piece, range(3, len(model)))]
    numbered = {piece: number for number, piece in enumerate(pieces)}
    if name == "M2M100":
        folder.mkdir(exist_ok=True)
        (folder / "vocab.json").write_text(json.dumps(numbered))
        (folder / "sentencepiece.bpe.model").write_bytes(model.serialized_model_proto())
        files = str(folder / "vocab.json"), str(folder / "sentencepiece.bpe.model")
        languages = list(M2M100Tokenizer(*files).lang_token_to_id)
        tokenizer = M2M100Tokenizer(*files, additional_special_tokens=languages)
    elif name == "NLLB":  # Its merges spell each word from left to right.
        words = [piece for piece in [*pieces, "▁unanswerable"] if piece.startswith("▁")]
        merges = sorted({(piece[:n], piece[n]) for piece in words for n in range(1, len(piece))})
        known = dict.fromkeys([*pieces, *"".join(pieces), *map("".join, merges)])
        vocabulary = {piece: number for number, piece in enumerate(known)}
        tokenizer = NllbTokenizer(vocabulary, merges, extra_special_tokens=["eng_Latn", "deu_Latn"])
    else:
        tokenizer = MBart50Tokenizer([(piece, -1.0) for piece in pieces[1:]])
    tokenizer.save_pretrained(folder)
    return AutoTokenizer.from_pretrained(folder)


def write_sentencepiece(folder):
    """A tokenizer that has SentencePiece's own file, and no tokenizer.json."""
    folder.mkdir(exist_ok=True)
    (folder / "spiece.model").write_bytes(sentencepiece_model())
    (folder / "tokenizer_config.json").write_text('{"tokenizer_class": "T5Tokenizer", "extra_ids": 0}')
    return AutoTokenizer.from_pretrained(folder)
