"""Finding another package's checkpoint, on disk or on the Hugging Face hub, and reading it."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import huggingface_hub
import torch
from huggingface_hub import errors
from torch import serialization

from workbench.core.errors import InputError

_HUB_NAME = re.compile(r"(?P<repository>\w[\w.-]*/\w[\w.-]*)(/(?P<file>.+))?")
_FILE_ENDINGS = (".ckpt", ".pt", ".pth", ".safetensors")


class DownloadFailed(InputError):
    """The hub is out of reach, or refuses."""


def download(repository: str, file: str) -> Path:
    try:
        return Path(huggingface_hub.hf_hub_download(repository, file))
    except errors.GatedRepoError:
        raise DownloadFailed(
            f"{repository} is gated. Accept its terms at https://huggingface.co/{repository}, and "
            "log in with `hf auth login`."
        ) from None
    except errors.RepositoryNotFoundError:
        raise DownloadFailed(
            f"{repository} is no path here, and the hub has no such model. Check its spelling; if "
            "it is private, log in with `hf auth login`."
        ) from None
    except errors.RemoteEntryNotFoundError:
        raise DownloadFailed(f"{repository} is on the hub, but has no file {file}.") from None
    except Exception as error:  # the hub's client has many more kinds, and its transport others
        reason = str(error).strip().splitlines()[0][:160] if str(error).strip() else repr(error)
        raise DownloadFailed(
            f"{repository} is no path here, and its {file} could not be downloaded: {reason}"
        ) from None


def _on_the_hub(location: str) -> tuple[str, str | None]:
    """The repository and its file, unless `location` can only be a mistyped path."""
    name = _HUB_NAME.fullmatch(location)
    if (
        not name
        or name["repository"].endswith(_FILE_ENDINGS)
        or Path(location).parents[-2].exists()
    ):
        raise InputError(f"{location!r} is neither a path here nor a hub name such as OWNER/MODEL.")
    return name["repository"], name["file"]


def file_in_folder(location: str, file: str) -> Path:
    """`location` is a folder, or OWNER/MODEL."""
    if location and Path(location).exists():
        if not (Path(location) / file).is_file():
            raise InputError(f"{location} is no folder with a {file}.")
        return Path(location) / file
    repository, folder = _on_the_hub(location)
    return download(repository, f"{folder}/{file}" if folder else file)


def checkpoint_file(
    location: str, default_files: Mapping[str, str], fetch: Callable[[str, str], Path] = download
) -> Path:
    """`location` is a file, OWNER/MODEL/FILE, or an OWNER/MODEL among `default_files`."""
    if Path(location).is_file():
        return Path(location)
    if location and Path(location).is_dir():
        raise InputError(f"{location} is a folder; name the checkpoint file in it.")
    repository, file = _on_the_hub(location)
    if not file and repository not in default_files:
        raise InputError(f"{location} is no file here. On the hub, name one: {location}/FILE.")
    return fetch(repository, file or default_files[repository])


class _Inert:
    """Stands in for whatever a pickle would import, such as the function that made the prior."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        pass


def read_pickled(path: Path) -> dict[str, Any]:
    """The tensors and plain values of a `torch.save` file. Nothing in it is imported or run."""
    try:
        names = serialization.get_unsafe_globals_in_checkpoint(path)
        with serialization.safe_globals([(_Inert, name) for name in names]):
            content = torch.load(path, map_location="cpu", weights_only=True)
    except Exception:  # torch's own message advises turning the check off
        content = None
    if not isinstance(content, dict):
        raise InputError(
            f"{path} is no checkpoint of tensors and plain values. It is damaged, or it holds "
            "Python objects, which are never run here: save its config and state_dict instead."
        )
    return content
