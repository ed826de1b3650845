"""A model's files, on the hub or in a folder."""

import json
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import transformers
from safetensors import SafetensorError

from gatecast_stages.errors import InputError, untrusted
from gatecast_stages.pytorch import hub
from gatecast_stages.stage import Job

# Otherwise transformers asks the hub to convert a repo's pickles, and to open a pull request.
os.environ["DISABLE_SAFETENSORS_CONVERSION"] = "1"


@dataclass(frozen=True)
class Repo:
    name: str
    commit: str | None
    """None for a folder."""
    trust: bool

    def load(self, loader: Callable[..., Any], **keywords: Any) -> Any:
        """Call a `from_pretrained`. Files that are downloaded at this commit need no connection."""
        load = partial(
            loader, self.name, revision=self.commit, trust_remote_code=self.trust, **keywords
        )
        purpose = getattr(loader, "__self__", loader).__name__
        with self._explained():
            return (
                hub.connecting_once(self.name, self.commit, purpose, load)
                if self.commit
                else load()
            )

    def tokenizer(self) -> Any:
        """Loads the tokenizer. Without its vocabulary, transformers would make up an empty one."""
        tokenizer = self.load(transformers.AutoTokenizer.from_pretrained)
        if len(tokenizer.get_vocab().keys() - tokenizer.get_added_vocab().keys()) <= 1:
            raise InputError(
                f"the tokenizer of {self.name} has no vocabulary, so every word would be unknown. "
                "Add its files to the folder, or build once with a connection to the hub"
            )
        return tokenizer

    def json(self, filename: str) -> Any:
        """Reads a JSON file, or gives None where there is none."""
        path = Path(self.name, filename)
        found = hub.optional(self.name, self.commit, filename) if self.commit else path
        with self._explained():
            return json.loads(found.read_bytes()) if found and found.is_file() else None

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError, SafetensorError) as error:
            if broken := hub.failed_download(self.name, error):
                raise broken from None
            if "trust_remote_code" in str(error):
                raise untrusted(self.name, "brings its own Python files") from None
            reason = str(error).strip().splitlines()[0]
            raise InputError(f"transformers cannot load {self.name}: {reason}") from error


def find(job: Job[Any], written: str, markers: Sequence[str], trust: bool) -> Repo:
    """Finds `REPO`, `REPO@REVISION` or a folder, which has to hold one of the `markers`."""
    if (folder := Path(written).expanduser()).is_dir():
        # The listing stands for the optional files, and a pooling module has a folder of its own.
        files = filter(Path.is_file, (*folder.glob("*"), *folder.glob("*/config.json")))
        job.reads.update(path.absolute() for path in (folder, *files))
        return Repo(str(folder.absolute()), None, trust)
    name, _, revision = written.partition("@")
    return Repo(name, hub.fetch(job, name, revision, markers).parent.name, trust)
