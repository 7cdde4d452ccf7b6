"""Notices when users ask for other things, or in other words. That is worth showing, and never worth an alert."""

from collections import Counter

from msgspec import Struct, structs

from monitor.drift.episode import Shift
from monitor.drift.observation import Observation
from monitor.drift.rates import percent
from monitor.drift.requests import RequestKinds, checksums
from monitor.trajectory import timestamp

_BLOCK_RUNS = 200
_MOST_SHIFTS, _SHOWN_WORDS, _EXAMPLES = 5, 5, 5
_CLEAR, _LEAST_RISE = 22, 0.1  # Chi-squared, and the rise in a word's share of requests.
_NEW = 0.01  # A word in fewer of the baseline's requests is new.


class ShiftWatch(Struct):
    """Compares the words of each block of requests with the baseline's.

    This is a stored format: add fields with defaults only.
    """

    shifts: list[Shift] = []  # The oldest first. Only the last can be open.
    first_run: str = ""  # Of the block that is filling, as are the next two.
    began: float = 0
    block: list[tuple[str, bool]] = []  # Each request's words, and whether the agent called a tool for it.
    peak: float = 0  # The open shift's highest share.

    @property
    def open(self) -> Shift | None:
        return self.shifts[-1] if self.shifts and not self.shifts[-1].ended else None

    def add(self, run: Observation, usual: RequestKinds, dispersion: float, now: float) -> None:
        if not self.block:
            self.first_run, self.began = run.id, now
        self.block.append((run.words, "calls\t\t1" in run.features))
        shift = self.open
        if shift and len(shift.examples) < _EXAMPLES and run.id and shift.words[0] in run.words.split():
            self.shifts[-1] = structs.replace(shift, examples=(*dict.fromkeys((*shift.examples, run.id)),))
        if len(self.block) >= _BLOCK_RUNS:
            if shift := self.open:
                self._follow(shift, now)
            else:
                self._look_for_shift(run, usual, dispersion)
            self.reset()

    def end(self, now: float) -> None:
        if shift := self.open:
            self.shifts[-1] = structs.replace(shift, ended=timestamp(now))

    def reset(self) -> None:
        self.first_run, self.block = "", []

    def forget(self, run_ids: set[str]) -> None:
        """The block is dropped, since any of its words may be from these runs."""
        self.reset()
        self.shifts = [shift.without(run_ids) for shift in self.shifts]

    def _look_for_shift(self, run: Observation, usual: RequestKinds, dispersion: float) -> None:
        counts, runs = Counter(" ".join(words for words, _ in self.block).split()), len(self.block)
        common = {word: count / runs for word, count in counts.items() if count >= _LEAST_RISE * runs}

        def before(word: str) -> float:
            return usual.words.get(checksums(word)[0], 0) / usual.runs

        def chi_squared(word: str) -> float:
            pooled = (counts[word] + before(word) * usual.runs) / (runs + usual.runs)
            variance = pooled * (1 - pooled) * (1 / runs + 1 / usual.runs) * dispersion
            return (common[word] - before(word)) ** 2 / variance

        risen = [word for word, share in common.items() if share - before(word) >= _LEAST_RISE]
        risen.sort(key=lambda word: (chi_squared(word), len(word)), reverse=True)
        if risen and chi_squared(risen[0]) > _CLEAR:
            shift = Shift(
                agent=run.agent,
                environment=run.environment,
                words=tuple(word for word in risen[:_SHOWN_WORDS] if chi_squared(word) > _CLEAR / 2),
                before=before(risen[0]),
                first_run=self.first_run,
                began=timestamp(self.began),
            )
            self.shifts, self.peak = [*self.shifts, shift][-_MOST_SHIFTS:], 0
            self._follow(shift, self.began)

    def _follow(self, shift: Shift, now: float) -> None:
        """A shift is over when its first word is two thirds of the way back."""
        marked = [has_calls for words, has_calls in self.block if f" {shift.words[0]} " in f" {words} "]
        after = len(marked) / len(self.block)
        self.peak = max(self.peak, after)
        if after < shift.before + (self.peak - shift.before) / 3:
            self.end(now)
            return
        without_calls = marked.count(False) / len(marked)
        kind = "a new kind of request" if shift.before < _NEW else "other requests"
        figures = f"{percent(after)} of them, up from {percent(shift.before)}"
        summary = f'{shift.subject} gets {kind}: "{shift.words[0]}" is in {figures}'
        if without_calls > 0.5:
            summary += f", and it calls no tool for {percent(without_calls)} of those"
        self.shifts[-1] = structs.replace(shift, after=after, without_calls=without_calls, summary=summary)
