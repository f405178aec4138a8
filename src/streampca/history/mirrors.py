"""Folders whose frames equal those of the same names in a folder that the model has."""

import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from streampca.errors import DataError
from streampca.formats import Array
from streampca.history.recognition import Recognizer
from streampca.matrix.source import Source, open_paths

_ABSENT = "absent"


@dataclass
class _Node:
    """Folders that agree in the frames that lead here. They are sorted further only when a frame asks for it."""

    folders: list[str] = field(default_factory=list)
    sorted_so_far: defaultdict[str, int] = field(default_factory=lambda: defaultdict(int))
    children: dict[tuple[str, object], "_Node"] = field(default_factory=dict)
    """By the name of a frame and its content."""


class Mirrors:
    """The known frames, as a tree in which a new folder finds its like without being compared with each."""

    def __init__(self, known: Iterable[str], source: Source, recognizer: Recognizer) -> None:
        self._reading, self._recognizer = source.reading, recognizer
        self._opened = {array.header.location: array for array in source.arrays}
        self._known: set[str] = set()
        self._names: set[str] = set()
        self._root = _Node()
        self.add(known)

    def add(self, paths: Iterable[str]) -> None:
        paths = list(paths)
        self._known.update(paths)
        self._names.update(map(os.path.basename, paths))
        self._root.folders += sorted(set(map(os.path.dirname, paths)))

    def originals_of(self, frames: Sequence[Array]) -> dict[Array, str]:
        """For one folder's new frames, their namesakes in a folder that agrees in all that both have, from the first.

        A few equal frames are not enough, nor are blank ones: many recordings start alike.
        """
        names = [os.path.basename(frame.header.location or "") for frame in frames]
        if (folder := self._mirrored(frames, names)) is None:
            return {}
        paths = {frame: os.path.join(folder, name) for frame, name in zip(frames, names, strict=True)}
        return {frame: path for frame, path in paths.items() if self._content_at(path) == self._content(frame)}

    def _mirrored(self, frames: Sequence[Array], names: Sequence[str]) -> str | None:
        node, found, telling = self._root, None, False
        for frame, name in zip(frames, names, strict=True):
            if name not in self._names:
                break
            self._sort(node, name)
            if telling and (shorter := node.children.get((name, _ABSENT))):
                lacking = (folder for folder in shorter.folders if os.path.join(folder, name) not in self._known)
                found = next(lacking, found)
            content = self._content(frame)
            if (name, content) not in node.children:
                return found
            node, telling = node.children[name, content], telling or bool(content[0])
        return node.folders[0] if telling else None

    def _sort(self, node: _Node, name: str) -> None:
        for folder in node.folders[node.sorted_so_far[name] :]:
            content = self._content_at(os.path.join(folder, name))
            node.children.setdefault((name, content), _Node()).folders.append(folder)
        node.sorted_so_far[name] = len(node.folders)

    def _content_at(self, path: str) -> object:
        if path not in self._known:
            return _ABSENT
        try:
            if path not in self._opened:
                self._opened[path] = open_paths([path], self._reading)[0]
            return self._content(self._opened[path])
        except DataError:
            return None

    def _content(self, frame: Array) -> tuple[int, object, object]:
        header = frame.header
        return self._recognizer.total(frame, tuple(map(range, header.shape))), header.dtype, header.shape
