"""Finds a model on the Hugging Face hub."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download, try_to_load_from_cache
from huggingface_hub.constants import HF_HUB_CACHE
from huggingface_hub.errors import (
    EntryNotFoundError,
    HfHubHTTPError,
    HFValidationError,
    LocalEntryNotFoundError,
)
from huggingface_hub.file_download import repo_folder_name
from huggingface_hub.utils import validate_repo_id

from gatecast_stages.errors import InputError, StageError
from gatecast_stages.stage import Job


def fetch(job: Job[Any], repo: str, revision: str, candidates: Sequence[str]) -> Path:
    """The first of these files that the repo has. One already downloaded needs no connection."""
    revision = revision or "main"
    try:
        validate_repo_id(repo)
    except HFValidationError:
        raise InputError(f'"{repo}" is neither a folder nor a name like owner/model') from None
    cached = (try_to_load_from_cache(repo, name, revision=revision) for name in candidates)
    refresh = getattr(job.options, "refresh", False)
    found = None if refresh else next((p for p in cached if isinstance(p, str)), None)
    path = Path(found or _download(repo, revision, candidates))
    # The reference file moves when anything on this machine downloads a newer revision.
    reference = Path(
        HF_HUB_CACHE, repo_folder_name(repo_id=repo, repo_type="model"), "refs", revision
    )
    job.reads.update(file for file in (path, reference) if file.exists())
    return path


def _download(repo: str, revision: str, candidates: Sequence[str]) -> str:
    for name in candidates:
        try:
            return str(hf_hub_download(repo, name, revision=revision))
        except LocalEntryNotFoundError as error:
            reason = str(error.__cause__ or error).splitlines()[0]
            raise StageError(f"could not download {repo} from the hub: {reason}") from None
        except EntryNotFoundError:
            continue
        except HfHubHTTPError as error:
            if error.response.status_code not in (401, 403, 404):
                raise
            raise InputError(f"the hub has no {repo}@{revision} that you may read") from None
    raise InputError(f"{repo}@{revision} has no {' or '.join(candidates)}")
