"""Dropping, renaming and merging classes on the way through a conversion."""

from collections.abc import Sequence
from dataclasses import replace

from gmiou_mmrotate.dota.convert.label_set import class_name, reading
from gmiou_mmrotate.dota.labels import Labels
from gmiou_mmrotate.dota.text import some_of
from gmiou_mmrotate.errors import GmiouError


class ClassEdits:
    """All edits name the source's classes, and are made at once: `a=b b=a` swaps two."""

    def __init__(self, drop: Sequence[str], rename: Sequence[tuple[str, str]]) -> None:
        self._new: dict[str, str | None] = {}  # by the case-folded old name
        self._dropped = 0
        with reading("--drop and --rename"):
            edits: list[tuple[str, str | None]] = [(old, None) for old in drop]
            for old, new in edits + [(old, class_name(new)) for old, new in rename]:
                if self._new.setdefault(class_name(old).casefold(), new) != new:
                    raise GmiouError(f"the class {old!r} is given twice: give it once")

    def _name(self, old: str) -> str | None:
        return self._new.get(old.casefold(), old)

    def classes(self, found: Sequence[str]) -> list[str]:
        """What becomes of the source's classes, in their order."""
        if unknown := sorted(self._new.keys() - set(map(str.casefold, found))):
            raise GmiouError(
                f"there is no class {some_of(unknown)} to drop or rename: "
                f"the source has {some_of(found, 50) or 'none'}"
            )
        return list({name.casefold(): name for name in map(self._name, found) if name}.values())

    def apply(self, labels: Labels) -> Labels:
        if not (self._new and labels.names):
            return labels
        names = list(map(self._name, labels.names))
        kept = [name is not None for name in names]
        self._dropped += kept.count(False)
        return replace(
            labels,
            polygons=labels.polygons[kept],
            names=list(filter(None, names)),
            difficulty=labels.difficulty[kept],
        )

    def notes(self) -> list[str]:
        return [f"{self._dropped:,} object(s) of dropped classes are left out"] * bool(
            self._dropped
        )
