"""Notices when users ask for other things, or in other words. That is worth showing, and never worth an alert."""

from msgspec import Struct, structs

from monitor.drift.episode import Shift
from monitor.drift.features import Counts
from monitor.drift.observation import Observation
from monitor.drift.rates import percent
from monitor.drift.requests import RequestKinds, checksums
from monitor.trajectory import timestamp

_BLOCK_RUNS = 200
_MOST_SHIFTS, _SHOWN_WORDS, _EXAMPLES = 5, 5, 5
_CLEAR, _LEAST_RISE = 22, 0.1  # Chi-squared, and the rise in a word's share of requests.
_NEW = 0.01  # A word in fewer of the baseline's requests is new.


class ShiftWatch(Struct):
    """Counts words in blocks of runs. This is a stored format: add fields with defaults only."""

    shifts: list[Shift] = []  # The oldest first. Only the last can be open.
    runs: int = 0
    first_run: str = ""
    began: float = 0
    words: Counts = {}
    words_without_calls: Counts = {}
    peak: float = 0  # The open shift's highest share.

    @property
    def open(self) -> Shift | None:
        return self.shifts[-1] if self.shifts and not self.shifts[-1].ended else None

    def add(self, run: Observation, usual: RequestKinds, dispersion: float, now: float) -> None:
        if not self.runs:
            self.first_run, self.began = run.id, now
        self.runs += 1
        words = run.words.split()
        for counts in (self.words, self.words_without_calls)[: 1 if "calls\t\t1" in run.features else 2]:
            for word in words:
                counts[word] = counts.get(word, 0) + 1
        if (shift := self.open) and len(shift.examples) < _EXAMPLES and run.id and shift.words[0] in words:
            self.shifts[-1] = structs.replace(shift, examples=(*dict.fromkeys((*shift.examples, run.id)),))
        if self.runs >= _BLOCK_RUNS:
            self._follow(shift, now) if (shift := self.open) else self._look(run, usual, dispersion)
            self.reset()

    def end(self, now: float) -> None:
        if shift := self.open:
            self.shifts[-1] = structs.replace(shift, ended=timestamp(now))

    def reset(self) -> None:
        self.runs, self.first_run, self.words, self.words_without_calls = 0, "", {}, {}

    def forget(self, run_ids: set[str]) -> None:
        """The block is dropped, since any of its words may be from these runs."""
        self.reset()
        self.shifts = [shift.without(run_ids) for shift in self.shifts]

    def _look(self, run: Observation, usual: RequestKinds, dispersion: float) -> None:
        def before(word: str) -> float:
            return usual.words.get(checksums(word)[0], 0) / usual.runs

        def chi_squared(word: str) -> float:
            pooled = (self.words[word] + before(word) * usual.runs) / (self.runs + usual.runs)
            variance = pooled * (1 - pooled) * (1 / self.runs + 1 / usual.runs) * dispersion
            return (self.words[word] / self.runs - before(word)) ** 2 / variance

        risen = [word for word, runs in self.words.items() if runs / self.runs - before(word) >= _LEAST_RISE]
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
        runs = self.words.get(shift.words[0], 0)
        after = runs / self.runs
        self.peak = max(self.peak, after)
        if after < shift.before + (self.peak - shift.before) / 3:
            self.end(now)
            return
        without_calls = self.words_without_calls.get(shift.words[0], 0) / runs
        kind = "a new kind of request" if shift.before < _NEW else "other requests"
        figures = f"{percent(after)} of them, up from {percent(shift.before)}"
        summary = f'{shift.subject} gets {kind}: "{shift.words[0]}" is in {figures}'
        if without_calls > 0.5:
            summary += f", and it calls no tool for {percent(without_calls)} of those"
        self.shifts[-1] = structs.replace(shift, after=after, without_calls=without_calls, summary=summary)
