# /// script
# dependencies = ["numpy", "tokenizers==0.23.3"]
# ///
"""Tokenizes the JSON list of texts or pairs on standard input, and pads them to one length.

    uv run --script tokenizing.py REPO LENGTH DESTINATION.npy

It is a script of its own because the development environment has no tokenizer.
"""

import json
import sys

import numpy as np
from tokenizers import Tokenizer

repo, length, destination = sys.argv[1:]
tokenizer = Tokenizer.from_pretrained(repo)
tokenizer.enable_truncation(int(length))
tokenizer.enable_padding(length=int(length))
encoded = [tokenizer.encode(*texts) for texts in json.load(sys.stdin)]
np.save(destination, np.array([[e.ids, e.attention_mask, e.type_ids] for e in encoded], np.int64))
