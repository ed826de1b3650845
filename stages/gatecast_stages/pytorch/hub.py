"""Finds a model on the Hugging Face hub."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote

from huggingface_hub import (
    get_cached_repo_tree,
    get_hf_file_metadata,
    hf_hub_download,
    hf_hub_url,
    try_to_load_from_cache,
)
from huggingface_hub.constants import HF_HUB_CACHE, HF_HUB_OFFLINE
from huggingface_hub.errors import (
    CachedRepoTreeNotFoundError,
    EntryNotFoundError,
    GatedRepoError,
    HfHubHTTPError,
    HFValidationError,
    HTTPError,
    LocalEntryNotFoundError,
    RepositoryNotFoundError,
    RevisionNotFoundError,
)
from huggingface_hub.file_download import repo_folder_name
from huggingface_hub.utils import validate_repo_id

from gatecast_stages.errors import InputError, StageError
from gatecast_stages.stage import Job
from gatecast_stages.worker.server import report_note

T = TypeVar("T")


def fetch(job: Job[Any], repo: str, revision: str, candidates: Sequence[str]) -> Path:
    """The first of these files that the repo has. One already downloaded needs no connection."""
    revision = revision or "main"
    try:
        validate_repo_id(repo)
    except HFValidationError:
        raise InputError(f'"{repo}" is neither a folder nor a name like owner/model') from None
    cached = (try_to_load_from_cache(repo, name, revision=revision) for name in candidates)
    found = next((path for path in cached if isinstance(path, str)), None)
    if not found or (getattr(job.options, "refresh", False) and _answers(repo, revision, found)):
        downloads = (_download(repo, revision, name) for name in candidates)
        found = next(filter(None, downloads), None)
    if not found:
        raise InputError(f"{repo}@{revision} has no {' or '.join(candidates)}")
    path = Path(found)
    # The reference file moves when anything on this machine downloads a newer revision.
    reference = _folder(repo) / "refs" / revision
    job.reads.update(file for file in (path, reference) if file.exists())
    return path


def optional(repo: str, commit: str, name: str) -> Path | None:
    """Fetches a file, or gives None if the repo has none. A silent hub has not said so."""
    known = try_to_load_from_cache(repo, name, revision=commit)
    absent = _mark(repo, commit, f"without {name}")  # Of a mirror, the client keeps no such note.
    if known is None and not absent.exists() and _may_have(repo, commit, name):
        if HF_HUB_OFFLINE:
            raise InputError(
                f"HF_HUB_OFFLINE is set, and the cache does not say whether {repo} has a {name}, "
                "which would change the model or its inputs. Build it once with a connection, "
                "or give the path of a folder that holds all of its files"
            )
        known = _download(repo, commit, name)
        if not known:
            _set(absent)
    return Path(known) if isinstance(known, str) else None


def connecting_once(repo: str, commit: str, purpose: str, load: Callable[..., T]) -> T:
    """Loads a repo, offline once that has succeeded: only then is no optional file still to come.

    transformers would list the repo on the hub at every load, even at a commit that it has whole.
    """
    if (whole := _mark(repo, commit, purpose)).exists():
        with suppress(OSError, ValueError):  # The files have been removed since.
            return load(local_files_only=True)
    loaded = load()
    if not HF_HUB_OFFLINE:
        _set(whole)
    return loaded


def failed_download(repo: str, error: BaseException) -> StageError | None:
    """Gives the error of a failed connection behind this one, which a later try may not meet."""
    cause: BaseException | None = error
    while cause:
        status = getattr(getattr(cause, "response", None), "status_code", 500)
        if isinstance(cause, HTTPError | ConnectionError) and (status >= 500 or status == 429):
            return _could_not_download(repo, cause)
        cause = cause.__cause__ or cause.__context__
    return None


def _may_have(repo: str, commit: str, name: str) -> bool:
    """Whether a file may exist, by the list that a whole download, as by `hf download`, leaves."""
    try:
        return any(file.path == name for file in get_cached_repo_tree(repo, revision=commit))
    except CachedRepoTreeNotFoundError:
        return True


def _mark(repo: str, commit: str, fact: str) -> Path:
    """Places a note beside the snapshots, so that it goes when the repo leaves the cache."""
    return _folder(repo) / "gatecast" / commit / quote(fact, safe="")


def _set(mark: Path) -> None:
    with suppress(OSError):  # The cache may be mounted read-only.
        mark.parent.mkdir(parents=True, exist_ok=True)
        mark.touch()


def _folder(repo: str) -> Path:
    return Path(HF_HUB_CACHE, repo_folder_name(repo_id=repo, repo_type="model"))


def _answers(repo: str, revision: str, known: str) -> bool:
    """Whether the hub answers. On any error, `hf_hub_download` silently gives the old file."""
    try:
        get_hf_file_metadata(hf_hub_url(repo, Path(known).name, revision=revision))
    except (EntryNotFoundError, RevisionNotFoundError):
        return True
    except (HTTPError, OSError) as error:
        report_note(f"warning: {_could_not_download(repo, error)}. The earlier download is used")
        return False
    return True


def _download(repo: str, revision: str, name: str) -> str | None:
    try:
        return str(hf_hub_download(repo, name, revision=revision))
    except LocalEntryNotFoundError as error:
        cause = error.__cause__
        if isinstance(cause, HfHubHTTPError) and cause.response.status_code == 404:
            return None  # A mirror answers without the hub's own error code.
        raise _could_not_download(repo, cause or error) from None
    except EntryNotFoundError:
        return None
    except GatedRepoError:
        raise InputError(
            f"{repo} is gated. Accept its terms on the hub, and set HF_TOKEN"
        ) from None
    except (RepositoryNotFoundError, RevisionNotFoundError):
        raise InputError(f"the hub has no {repo}@{revision} that you may read") from None
    except HTTPError as error:
        if isinstance(error, HfHubHTTPError) and error.response.status_code == 401:
            raise InputError(f"the hub refused your token for {repo}. Check HF_TOKEN") from None
        raise _could_not_download(repo, error) from None


def _could_not_download(repo: str, error: BaseException) -> StageError:
    reason = str(error).strip().partition("\n")[0] or type(error).__name__
    return StageError(f"could not download {repo} from the hub: {reason}")
