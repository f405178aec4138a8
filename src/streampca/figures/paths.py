"""Paths as a report shows them. Reports are passed around, and the folders above the data name people and projects."""

import itertools
import re
from collections.abc import Sequence

from streampca.formats import Header
from streampca.model import InputRecord

_SCHEME = re.compile(r"^[a-z][a-z0-9+.-]+://", re.IGNORECASE)
_PATH_IN_TEXT = re.compile(r"(?<!\S)(?:~|\.\.|[a-z][a-z0-9+.-]+:/)?/\S.*?(?= and | to | hold|$)", re.IGNORECASE)


class ShownPaths:
    """Paths relative to the common folder of a model's inputs. A file outside that folder shows only its name."""

    def __init__(self, inputs: Sequence[InputRecord]) -> None:
        self._inputs = inputs
        self._folder = _common_folder([file for record in inputs for file in record.files])

    def file(self, location: str) -> str:
        """Shorten an absolute path or a URL."""
        parts, depth = _parts(location), len(self._folder)
        is_inside = bool(self._folder) and parts[:depth] == self._folder and len(parts) > depth
        return "/".join(parts[depth:]) if is_inside else parts[-1]

    def input(self, record: InputRecord) -> str:
        """Name one input: its file, or the first and the last file of a stack."""
        if len(record.frames) > 1:
            return f"{self.file(record.frames[0])} to {self.array(record, record.frames[-1])}"
        return self.array(record)

    def array(self, array: Header | InputRecord, location: str | None = None) -> str:
        """Name an array by its file and its dataset, as in `run.h5:movie`."""
        if not (location := location or array.location):
            return array.name
        return self.file(location) + (f":{array.dataset}" if array.dataset else "")

    def template(self, template: str) -> str:
        """Shorten the path of an option such as `mask`, which may have `{dir}` or `{stem}` in it."""
        return template if template.startswith("{dir}") else self.file(template)

    def labels(self, names: Sequence[str]) -> list[str]:
        """Shorten the names of the inputs that were transformed, which need not be the model's own."""
        own = {record.name: self.input(record) for record in self._inputs}
        if all(name in own for name in names):
            return [own[name] for name in names]
        depth = len(_common_folder(names))
        return ["/".join(_parts(name)[depth:]) if depth else self.note(name) for name in names]

    def note(self, note: str) -> str:
        """Shorten the paths in one of the model's notes, which name inputs as they were given to the fit."""
        own = {record.name: self.input(record) for record in self._inputs if record.name in note}
        if own:
            names = "|".join(map(re.escape, sorted(own, key=len, reverse=True)))
            note = re.sub(rf"(?<!\S)(?:{names})(?!\S)", lambda found: own[found[0]], note)
        return _PATH_IN_TEXT.sub(lambda found: self.file(found[0]), note)  # of inputs that have moved since


def _parts(location: str) -> list[str]:
    """Split a path at its slashes. The first part is empty if it is absolute; a URL's server counts as a folder."""
    return _SCHEME.sub("/", location).rstrip("/").split("/")


def _common_folder(locations: Sequence[str]) -> list[str]:
    levels = map(set, zip(*(_parts(location)[:-1] for location in locations), strict=False))
    return [names.pop() for names in itertools.takewhile(lambda names: len(names) == 1, levels)]
