"""Finds and reads the files that `validate` is given."""

import os
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import IO, NamedTuple

from jobgate.client.errors import InvalidRequest
from jobgate.resources.limits import MAX_FILE_BYTES, MIB

FileName = str | os.PathLike[str]
Input = FileName | IO[bytes] | IO[str]
_ENDINGS = (".yaml", ".yml", ".json")
_KUSTOMIZATIONS = {"kustomization.yaml", "kustomization.yml", "Kustomization"}


class InputFile(NamedTuple):
    name: str
    content: bytes | str
    is_for_kustomize: bool = False
    """Whether it was found in a folder that has a kustomization."""


def read_file(given: Input) -> InputFile:
    is_name = isinstance(given, str | os.PathLike)
    name = str(given if is_name else getattr(given, "name", "input")).replace("<stdin>", "stdin")
    try:
        with Path(given).open("rb") if isinstance(given, str | os.PathLike) else nullcontext(given) as stream:
            content: bytes | str = stream.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InvalidRequest(f"cannot read {name}: {error.strerror}") from None
    if len(content) > MAX_FILE_BYTES:
        raise InvalidRequest(f"{name} is larger than {MAX_FILE_BYTES // MIB} MiB")
    return InputFile(name, content)


class InputFiles:
    def __init__(self, recursive: bool) -> None:
        self._recursive = recursive
        self.notes: list[str] = []
        """One for each folder that was not read."""

    def read(self, inputs: Iterable[Input]) -> Iterator[InputFile]:
        for given in inputs:
            if isinstance(given, str | os.PathLike) and os.path.isdir(given):  # noqa: PTH112 (Path("") is a folder)
                yield from self._of_folder(given)
            else:
                yield read_file(given)

    def _of_folder(self, top: FileName) -> Iterator[InputFile]:
        for folder, folders, files in os.walk(top, onerror=_refuse):
            if "Chart.yaml" in files:
                self.notes.append(
                    f"{folder} is a Helm chart, and was not read. Run: helm template {folder} | jobgate validate -f -"
                )
                folders.clear()
                continue
            for name in _visible(files):
                if name.lower().endswith(_ENDINGS):
                    yield read_file(Path(folder, name))._replace(is_for_kustomize=not _KUSTOMIZATIONS.isdisjoint(files))
            folders[:] = _visible(folders)
            if not self._recursive:
                self.notes += (f"{Path(folder, each)} was not read. To read it, add --recursive" for each in folders)
                return


def _visible(names: list[str]) -> list[str]:
    return sorted(each for each in names if not each.startswith("."))


def _refuse(error: OSError) -> None:
    raise InvalidRequest(f"cannot read {error.filename}: {error.strerror}")
