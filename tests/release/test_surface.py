"""Programs written against a release keep working, so a released name is never removed or changed."""

from tests.release import surface


def name_and_labels(line):
    name, _, labels = line.removesuffix("}").partition(" {")
    return name, set(labels.split(",")) - {""}


def test_nothing_that_was_released_is_gone():
    current = surface.current()
    metrics = dict(map(name_and_labels, current))

    def only_gained_labels(line):
        name, labels = name_and_labels(line)
        return line.startswith("metric ") and name in metrics and labels <= metrics[name]

    assert [line for line in sorted(surface.pinned() - current) if not only_gained_labels(line)] == []


def test_nothing_becomes_public_by_accident():
    added = sorted(surface.current() - surface.pinned())
    assert added == [], "if these are meant to last for good, run: python -m tests.release.surface"
