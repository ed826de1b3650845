"""Saves two untrained Llamas in the working directory. The genai toolchain runs it.

python -m benchmarks.seeded_llamas TEXT
"""

import torch
import transformers

from tests.gatecast_stages.genai.make_models import END, save, tokenizer_of

SIZES = {"tiny-llama": (64, 2), "llama": (256, 6)}
"""The width, and the number of layers."""


def main():
    torch.manual_seed(0)
    tokenizer = tokenizer_of(transformers.GPT2Tokenizer, [END])
    ids = {"bos_token_id": 0, "eos_token_id": 0, "vocab_size": len(tokenizer)}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 512}
    for name, (width, layers) in SIZES.items():
        sizes = {"hidden_size": width, "intermediate_size": 4 * width, "num_hidden_layers": layers}
        config = transformers.LlamaConfig(**ids, **heads, **sizes)
        save(name, transformers.LlamaForCausalLM(config), tokenizer)


if __name__ == "__main__":
    main()
