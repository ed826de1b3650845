"""Runs onnxruntime-genai's builder, and measures folders as its users would run them.

It runs in the genai toolchain, and uses nothing of gatecast. The figures replace the job's file.
"""

import json
import re
import statistics
import sys
import time
from pathlib import Path

import numpy as np
import onnxruntime_genai as og
from huggingface_hub.constants import HF_HUB_CACHE
from onnxruntime_genai.models import builder
from rapidfuzz.distance import Levenshtein
from scipy.special import logsumexp

WINDOW, PROMPT, NEW_TOKENS, ROUNDS = 512, 64, 48, 7
TASK = "<|startoftranscript|><|en|><|transcribe|><|notimestamps|>"


def build(model, precision, folder):
    arguments = (model, "", folder, precision, "cpu", HF_HUB_CACHE)
    builder.create_model(*arguments, **builder.parse_extra_options(*arguments, ["hf_token=false"]))


def load(folder):
    parts = json.loads(Path(folder, "genai_config.json").read_bytes())["model"].keys()
    session, config = {"session_options": {"intra_op_num_threads": 1}}, og.Config(folder)
    config.overlay(json.dumps({"model": dict.fromkeys(parts & {"encoder", "decoder"}, session)}))
    return og.Model(config)


def generator_for(model, **search):
    params = og.GeneratorParams(model)
    params.set_search_options(do_sample=False, **search)
    return og.Generator(model, params)


def generate(generator, start):
    """Gives the seconds to the first token, the rate after it, and the seconds in all."""
    began = time.perf_counter()
    start()
    generator.generate_next_token()
    first, count = time.perf_counter(), 0
    while not generator.is_done():
        generator.generate_next_token()
        count += 1
    end = time.perf_counter()
    return first - began, count / (end - first), end - began


def perplexity(model, tokens):
    surprises = []
    for start in range(0, len(tokens) - 1, WINDOW):
        window, generator = (
            tokens[start : start + WINDOW],
            generator_for(model, max_length=WINDOW + 1),
        )
        generator.append_tokens(window)
        logits = generator.get_output("logits")[0, :-1]
        surprises += list(logsumexp(logits, axis=1) - logits[np.arange(len(logits)), window[1:]])
    return float(np.exp(np.mean(surprises)))


def on_text(models, job):
    tokens = og.Tokenizer(models["builder fp32"]).encode(job["text"])[: job["tokens"]]
    length, times = PROMPT + NEW_TOKENS, {name: [] for name in models}
    for _ in range(ROUNDS):
        for name, model in models.items():
            one = generator_for(model, min_length=length, max_length=length)
            times[name].append(generate(one, lambda one=one: one.append_tokens(tokens[:PROMPT])))
    return times, {name: perplexity(model, tokens) for name, model in models.items()}


def words(text):
    return re.findall(r"\w+", text.lower().replace("'", ""))


def on_speech(models, job):
    """The time of the first token includes reading the WAV file."""
    times, edits = {name: [] for name in models}, dict.fromkeys(models, 0)
    for path, said in job["clips"]:
        for name, model in models.items():
            processor, one = model.create_multimodal_processor(), generator_for(model)

            def listen(one=one, processor=processor, path=path):
                one.set_inputs(processor([TASK], audios=og.Audios.open(path)))

            times[name].append(generate(one, listen))
            heard = re.sub(r"<\|.*?\|>", "", processor.decode(one.get_sequence(0)))
            edits[name] += Levenshtein.distance(words(said), words(heard))
    count = sum(len(words(said)) for _, said in job["clips"])
    return times, {name: wrong / count for name, wrong in edits.items()}


def main():
    job = json.loads((file := Path(sys.argv[1])).read_bytes())
    for precision, folder in job["build"].items():
        build(job["model"], precision, folder)
    folders = {f"builder {name}": folder for name, folder in job["build"].items()} | job["ours"]
    models = {name: load(folder) for name, folder in folders.items()}
    times, scores = (on_speech if job["clips"] else on_text)(models, job)
    figures = {}
    for name, folder in folders.items():
        medians = map(statistics.median, zip(*times[name], strict=True))
        figures[name] = dict(zip(("first", "rate", "whole"), medians, strict=True))
        size = sum(path.stat().st_size for path in Path(folder).iterdir())
        figures[name] |= {"score": scores[name], "bytes": size}
    file.write_text(json.dumps(figures))


if __name__ == "__main__":
    main()
