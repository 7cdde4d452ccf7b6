"""Sorts requests into kinds by their words, so that the agent is compared with itself on like requests.

Only words that predict what the agent does are kept, which leaves out filler in any language. Each of the commonest
sets of such words defines a kind, and a request belongs to the kind whose set is nearest to its own.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from math import sqrt
from operator import mul
from typing import TypeVar
from zlib import crc32

from msgspec import Struct, structs

from monitor.drift.features import RUN, Counts, Feature, tested, trimmed
from monitor.drift.observation import Observation

FEWEST_RUNS = 500
REQUEST = "request\t\t"  # The feature of a run whose request has words. With a number after it, of one kind.
UNFAMILIAR = -1  # The kind of a request that resembles none of the others.

_MOST_KINDS, _RUNS_PER_KIND = 200, 4
_MOST_WORDS, _MOST_PREDICTIVE_WORDS, _MOST_TARGETS, _MOST_FEATURES = 3000, 1000, 64, 1500
_PREDICTIVE = 20  # Chi-squared between a word and a feature. Chance gives that in one pair of 100,000.
_USUALLY = 0.75  # A kind of request needs a tool if this share of its runs call it.
_NEARLY_AS_CLOSE = 0.85  # Of the best cosine.
_MOST_CACHED = 5000
_OF_ANY_REQUEST = ("answered\t", "failed\t", "seconds\t")

_Item = TypeVar("_Item")


class RequestKinds(Struct):
    """What was learned from a sample of runs. Words are kept as checksums, since this outlives the runs."""

    runs: int
    words: dict[int, int]  # For each word, the runs that have it.
    predictive: list[int]  # The words that predict behaviour. A set of them is a bit mask, in this order.
    prototypes: list[bytes]  # Each kind's set of words.
    counts: dict[str, dict[int, int]]  # For each feature, the sample's runs of each kind that have it.


class Classifier:
    """Holds `RequestKinds` in the form that is quick to use."""

    def __init__(self, kinds: RequestKinds) -> None:
        self._bits = dict.fromkeys(kinds.words, 0) | {word: 1 << at for at, word in enumerate(kinds.predictive)}
        self._prototypes = [int.from_bytes(prototype) for prototype in kinds.prototypes]
        self._scales = [1 / sqrt(prototype.bit_count() or 1) for prototype in self._prototypes]
        self._known = {prototype: [kind] for kind, prototype in enumerate(self._prototypes)}
        self._sizes = kinds.counts.get(RUN, {})
        self._unfamiliar_is_rare = self._sizes.get(UNFAMILIAR, 0) < 0.1 * kinds.runs
        self._uses: dict[int, dict[str, int]] = defaultdict(dict)
        for key, by_kind in kinds.counts.items():
            if key.startswith("used\t"):
                for kind, runs in by_kind.items():
                    self._uses[kind][Feature.of(key).tool] = runs

    def mask(self, words: str) -> int | None:
        """The predictive words among these. None if at least half of the words are new."""
        bits = list(map(self._bits.get, checksums(words)))
        return None if 2 * bits.count(None) >= len(bits) else sum(filter(None, bits))

    def nearest(self, words: str) -> list[int]:
        """The nearest kind, by the cosine between the two sets of words, then any that are nearly as close."""
        if (mask := self.mask(words)) is None:
            return [UNFAMILIAR]
        if mask not in self._known:
            if len(self._known) > _MOST_CACHED:
                self._known.popitem()
            shared = map(int.bit_count, map(mask.__and__, self._prototypes))
            cosines = list(map(mul, shared, self._scales))
            least = _NEARLY_AS_CLOSE * max(cosines, default=0)
            close = [kind for kind, cosine in enumerate(cosines) if cosine >= least] if least else []
            self._known[mask] = sorted(close, key=cosines.__getitem__, reverse=True) or [UNFAMILIAR]
        return self._known[mask]

    def classified(self, run: Observation) -> Observation:
        """The run with the features of its request.

        Nothing says how the agent should behave for a new kind of request, so only its errors and latency are left.
        """
        if not run.words:
            return run
        if self.is_new(nearest := self.nearest(run.words)):
            return structs.replace(run, features=tuple(key for key in run.features if key.startswith(_OF_ANY_REQUEST)))
        return structs.replace(run, features=(*run.features, *self.features(run, nearest)))

    def is_new(self, nearest: list[int]) -> bool:
        """Where unfamiliar requests are common, they are a kind like any other."""
        return nearest[0] == UNFAMILIAR and self._unfamiliar_is_rare

    def features(self, run: Observation, nearest: list[int], *, in_sample: bool = False) -> list[str]:
        """The run's kind, the tools that such a request usually needs, and those of them that it called.

        A request that lies between kinds needs only the tools that all of them need, as the nearest may be wrong.
        A run of the sample is left out of its own kind's counts, or it would seem more predictable than later runs.
        """
        kind, *rivals = nearest
        features, others = [REQUEST, f"{REQUEST}{kind}"], self._sizes.get(kind, 0) - in_sample
        for tool, uses in self._uses[kind].items() if others >= 2 else ():
            if uses >= _USUALLY * others and all(self._needs(rival, tool) for rival in rivals):
                used = f"used\t{tool}\t" in run.features
                if uses - (used and in_sample) >= _USUALLY * others:
                    features += [f"needed\t{tool}\t", f"served\t{tool}\t"][: 1 + used]
        return features

    def _needs(self, kind: int, tool: str) -> bool:
        return self._uses[kind].get(tool, 0) >= _USUALLY * self._sizes.get(kind, 0)


def learn(runs: Sequence[Observation]) -> tuple[RequestKinds, Counts]:
    """The kinds of request among these runs, all of which have words, and the counts of the features that they add."""
    having_word = _having(checksums(run.words) for run in runs)
    having_feature = _having(run.features for run in runs)
    common = sorted(having_word, key=lambda word: -having_word[word].bit_count())[:_MOST_WORDS]
    words = [word for word in common if having_word[word].bit_count() >= 2]
    targets = _targets(having_feature, len(runs))
    predictive = [word for word in words if any(_predicts(having_word[word], target, len(runs)) for target in targets)]
    predictive = predictive[:_MOST_PREDICTIVE_WORDS]
    kinds = RequestKinds(len(runs), {word: having_word[word].bit_count() for word in words}, predictive, [], {})

    masks = Counter(map(Classifier(kinds).mask, (run.words for run in runs)))
    prototypes = [
        mask for mask, _ in masks.most_common(min(_MOST_KINDS, len(runs) // _RUNS_PER_KIND)) if mask is not None
    ]
    kinds.prototypes = [prototype.to_bytes((prototype.bit_length() + 7) // 8) for prototype in prototypes]

    own_kinds = list(map(Classifier(kinds).nearest, (run.words for run in runs)))
    kept = trimmed({feature: having.bit_count() for feature, having in having_feature.items()}, _MOST_FEATURES)
    for run, (kind, *_) in zip(runs, own_kinds, strict=True):
        for feature in run.features:
            if feature in kept:
                by_kind = kinds.counts.setdefault(feature, {})
                by_kind[kind] = by_kind.get(kind, 0) + 1

    classifier, added = Classifier(kinds), Counter[str]()
    for run, nearest in zip(runs, own_kinds, strict=True):
        if not classifier.is_new(nearest):
            added.update(classifier.features(run, nearest, in_sample=True))
    return kinds, dict(added)


def mix(counts: Counts) -> dict[int, int]:
    """The runs of each kind of request."""
    return {
        int(key[len(REQUEST) :]): runs for key, runs in counts.items() if key.startswith(REQUEST) and key != REQUEST
    }


def checksums(words: str) -> list[int]:
    return list(map(crc32, words.encode(errors="replace").split()))


def _having(runs: Iterable[Iterable[_Item]]) -> dict[_Item, int]:
    """For each item, the runs that have it, as a bit mask."""
    masks: dict[_Item, int] = {}
    for place, items in enumerate(runs):
        bit = 1 << place
        for item in items:
            masks[item] = masks.get(item, 0) | bit
    return masks


def _targets(having_feature: dict[str, int], runs: int) -> list[int]:
    """What words should predict: the use of each tool, then the other features that split the runs most evenly."""

    def rank(feature: str) -> tuple[bool, float]:
        return not feature.startswith("used\t"), abs(having_feature[feature].bit_count() - runs / 2)

    ranked = sorted((feature for feature in having_feature if tested(feature)), key=rank)
    distinct = dict.fromkeys(having_feature[feature] for feature in ranked)
    return [having for having in distinct if 0.02 * runs <= having.bit_count() <= 0.98 * runs][:_MOST_TARGETS]


def _predicts(word: int, target: int, runs: int) -> bool:
    """Pearson's chi-squared test of a two-by-two table, with Yates's correction."""
    says, does, both = word.bit_count(), target.bit_count(), (word & target).bit_count()
    excess = max(0, abs(runs * both - says * does) - runs / 2)
    return runs * excess**2 > _PREDICTIVE * says * does * (runs - says) * (runs - does)
