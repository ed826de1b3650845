"""Three text tasks on the prose of Python's language reference, which comes with Python."""

import functools
import json
import subprocess
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
from scipy.special import logsumexp
from uv import find_uv_bin

from benchmarks.confusion.tasks import Task

TOKENS = 48
WORDS = 26
GROUP = 10
"""So many passages in a row share a query, and go to the same part of the data."""
NEIGHBOURS = 5
INPUTS = ("input_ids", "attention_mask", "token_type_ids")


@functools.cache
def groups(part):
    """Return the part's groups of passages, in a fixed random order. No passage comes twice."""
    passages = {}
    for paragraph in "\n\n".join(topics.values()).split("\n\n"):
        words = paragraph.split()
        if paragraph[:1].isalpha() and "::=" not in words:
            for start in range(0, len(words) - WORDS + 1, WORDS):
                passages[" ".join(words[start : start + WORDS])] = None
    rows = np.reshape([*passages][: len(passages) // GROUP * GROUP], (-1, GROUP))
    return np.random.default_rng(0).permutation(rows)[part == "evaluation" :: 2].tolist()


def openings(part):
    """A language model is slow, so it gets one passage of each group."""
    return [[group[0]] for group in groups(part)[:32]]


def pairs(part):
    """The query is a few words from the middle of the group's first passage."""
    return [[" ".join(g[0].split()[8:14]), text] for g in groups(part)[:20] for text in g]


def passages(part):
    return [[text] for group in groups(part)[:20] for text in group]


def surprises(logits, ids, mask):
    """Return the negative log-likelihood of each token after the first, without the padding."""
    count = mask.sum() - 1
    return logsumexp(logits[:count], axis=1) - logits[np.arange(count), ids[1 : count + 1]]


def perplexity_rise(expected, found):
    return 100 * np.expm1(np.concatenate(found).mean() - np.concatenate(expected).mean())


def pairs_swapped(expected, found):
    """A pair that has become a tie counts as half a swap, which is what a coin would do to it."""
    first, second = np.triu_indices(GROUP, 1)
    scores = np.reshape([expected, found], (2, -1, GROUP))
    before, after = np.sign(scores[..., first] - scores[..., second])
    return 100 * np.mean(abs(before - after) / 2)


def neighbours_lost(expected, found):
    def nearest(vectors):
        vectors = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
        cosines = vectors @ vectors.T
        np.fill_diagonal(cosines, -np.inf)
        return np.argsort(-cosines)[:, :NEIGHBOURS]

    before, after = nearest(np.array(expected)), nearest(np.array(found))
    return 100 - 100 * np.mean((before[:, :, None] == after[:, None]).any(2))


def tokenized(repo, texts, path):
    """Return an array whose axes are the texts, `INPUTS` and the tokens. `path` keeps it."""
    if not path.exists():
        script = Path(__file__).with_name("tokenizing.py")
        command = [find_uv_bin(), "run", "--quiet", "--script", script, repo, str(TOKENS), path]
        subprocess.run(command, input=json.dumps(texts), text=True, check=True)
    return np.load(path)


def text_tasks(work):
    def task(name, repo, texts, inputs, answer, *scoring):
        def use(run, part):
            for row in tokenized(repo, texts(part), work / name / f"{part}-tokens.npy"):
                yield answer(run(*row[:inputs, None])[0][0], *row[:2])

        return Task(name, f"hf:{repo}", " ".join(INPUTS[:inputs]), use, *scoring)

    def unchanged(output, *_):
        return output

    return [
        task("next-token", "distilbert/distilgpt2", openings, 2, surprises,
             perplexity_rise, 5, "% of perplexity"),
        task("reranking", "cross-encoder/ms-marco-MiniLM-L6-v2", pairs, 3, unchanged,
             pairs_swapped, 5, "% of pairs"),
        task("embedding", "sentence-transformers/all-MiniLM-L6-v2", passages, 3, unchanged,
             neighbours_lost, 10, "% of neighbours"),
    ]  # fmt: skip
