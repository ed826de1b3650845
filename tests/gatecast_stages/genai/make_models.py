"""Saves tiny seeded models that generate, in the working directory. The genai toolchain runs it."""

import sys
from pathlib import Path

import torch
import transformers
from onnxruntime_genai.models import builder
from tokenizers import ByteLevelBPETokenizer

TEXT = Path(sys.argv[1]).read_text("utf-8")
END = "<|endoftext|>"
TASK = ["<|startoftranscript|>", "<|notimestamps|>"]
TEMPLATE = "{% for message in messages %}{{ message['content'] }} <b>{% endfor %}"


def tokenizer_of(kind, special):
    learnt = ByteLevelBPETokenizer()
    learnt.train_from_iterator([TEXT], vocab_size=512, special_tokens=special, show_progress=False)
    _, merges = learnt.save_model(".")
    pairs = [tuple(line.split()) for line in Path(merges).read_text("utf-8").splitlines()[1:]]
    return kind(vocab=learnt.get_vocab(), merges=pairs, additional_special_tokens=special[1:])


def llama():
    """It learns the text a little, so that its perplexity means something."""
    tokenizer = tokenizer_of(transformers.GPT2Tokenizer, [END])
    tokenizer.chat_template = TEMPLATE
    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 160}
    ids = {"bos_token_id": 0, "eos_token_id": 0, "vocab_size": len(tokenizer)}
    config = transformers.LlamaConfig(**sizes, **heads, **ids, tie_word_embeddings=True)
    model = transformers.LlamaForCausalLM(config)
    lines = "".join(f"{line.strip()}\n" for line in TEXT.splitlines() if line.strip())
    tokens = torch.tensor(tokenizer.encode(lines))
    optimizer = torch.optim.AdamW(model.parameters(), lr=6e-3)
    for starts in torch.randint(len(tokens) - 64, (150, 4, 1)):
        batch = tokens[starts + torch.arange(64)]
        optimizer.zero_grad()
        model(batch, labels=batch).loss.backward()
        optimizer.step()
    save("llama", model, tokenizer)
    with torch.no_grad():  # One outlier in each block of weights leaves the rest a single level.
        layer = model.model.layers[0]
        layer.post_attention_layernorm.weight[::32] /= 100
        layer.mlp.up_proj.weight[:, ::32] *= 100
        layer.mlp.gate_proj.weight[:, ::32] *= 100
    save("outliers", model, tokenizer)
    for name, precision in {"fp32": "fp32", "int4": "int4", "pruned": "fp32"}.items():
        arguments = (None, "outliers", f"outliers-{name}", precision, "cpu", "cache")
        options = ["hf_token=false", f"prune_lm_head={name == 'pruned'}"]
        builder.create_model(*arguments, **builder.parse_extra_options(*arguments, options))


def whisper():
    tokenizer = tokenizer_of(transformers.WhisperTokenizer, [END, *TASK])
    each = {"layers": 1, "attention_heads": 2, "ffn_dim": 64}
    sizes = {f"{part}_{key}": n for part in ("encoder", "decoder") for key, n in each.items()}
    ids = {f"{name}_token_id": 0 for name in ("bos", "eos", "pad")}
    config = transformers.WhisperConfig(
        **sizes, **ids, d_model=32, vocab_size=len(tokenizer), max_target_positions=48,
        decoder_start_token_id=1, begin_suppress_tokens=None, init_std=0.2,
    )  # fmt: skip
    save("whisper", transformers.WhisperForConditionalGeneration(config), tokenizer)


def save(name, *parts):
    for part in parts:
        part.save_pretrained(name)


if __name__ == "__main__":
    torch.manual_seed(0)
    torch.set_num_threads(1)
    llama()
    whisper()
    transformers.GPT2Config(architectures=["GPT2LMHeadModel"]).save_pretrained("gpt2")
