"""Puts jobs in the judge's queue: the random sample, quiet conversations, what people ask for, and feedback."""

import math
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from itertools import groupby
from statistics import fmean

from msgspec import structs

from monitor.errors import InputError
from monitor.judge import conversation
from monitor.judge.decisions import CHOSEN, decision, eligible_rubrics, judged_before
from monitor.judge.live import adoption, conversations
from monitor.judge.live import sampling_metrics as metrics
from monitor.judge.live.budget import Amount
from monitor.judge.live.conversations import Conversations, IdleConversation
from monitor.judge.live.jobs import Job, Jobs
from monitor.judge.live.labels import Labels
from monitor.judge.live.sampling import SamplingState
from monitor.judge.pools import SamplingPool, pools
from monitor.judge.sampling import MOST_WAITING_JOBS, Choice, Sampler, draw, guess_tokens
from monitor.rubric import Rubric
from monitor.settings import Settings
from monitor.store.database import Database
from monitor.store.runs import Runs
from monitor.store.transaction import Transaction
from monitor.trajectory import Judging, Record, Trajectory

# Feedback is not paced as the sample is, so a flood of it would otherwise fill the queue and crowd the sample out.
MOST_WAITING_FOR_FEEDBACK = 200

_WRITE_ATTEMPTS = 8
_RUNS_SIZED = 4  # So many of an agent's runs in a batch are measured, to estimate the cost of all.
_CONVERSATIONS_AT_ONCE = 100


class _Candidate(Record):
    run: Trajectory
    uniform: float
    jobs: int


class Dispatcher:
    def __init__(
        self,
        settings: Settings,
        database: Database,
        turns_of: Callable[[Trajectory], Awaitable[list[str]]] | None = None,
    ) -> None:
        """`turns_of` finds the ids of a run's conversation, for a request to judge it. Only history can."""
        self._turns_of = turns_of
        self._settings, self._database, self._model = settings, database, settings.judge_model
        self._jobs, self._runs, self._conversations = Jobs(database), Runs(database), Conversations(database)

    async def sample(self, runs: Sequence[Trajectory], rubrics: Sequence[Rubric], now: float) -> list[Trajectory]:
        """The same runs, each saying whether it will be judged and why. Only `enqueue` queues them."""
        pool_of = pools(rubrics, self._settings)
        eligible = [eligible_rubrics(run, rubrics, model=self._model) for run in runs]
        candidates: defaultdict[SamplingPool, list[_Candidate]] = defaultdict(list)
        for run, (usable, _) in zip(runs, eligible, strict=True):
            drawn_from = [pool_of[rubric.name] for rubric in usable if rubric.scope == "run"]
            for pool in set(drawn_from):
                candidates[pool].append(_Candidate(run, draw(run.id), drawn_from.count(pool)))
        choices: dict[tuple[SamplingPool, str], Choice] = {}
        for pool, entered in candidates.items():
            chosen = await self._choose(entered, pool, now)
            choices |= {(pool, candidate.run.id): choice for candidate, choice in zip(entered, chosen, strict=True)}
        full = any(r.scope != "run" for r in rubrics) and await self._conversations.count() >= conversations.MOST_OPEN

        def decide(run: Trajectory, rubric: Rubric) -> Judging:
            pool = pool_of[rubric.name]
            if rubric.scope == "run":
                choice = choices[pool, run.id]
                return decision(rubric.name, choice.reason, choice.chance)
            return decision(rubric.name, "shed" if full else "conversation_open" if pool.sample_rate else "not_sampled")

        return [
            structs.replace(run, judging=(*skipped, *[decide(run, rubric) for rubric in usable]))
            for run, (usable, skipped) in zip(runs, eligible, strict=True)
        ]

    def enqueue(self, transaction: Transaction, runs: Sequence[Trajectory], now: float) -> None:
        for run in runs:
            for judging in run.judging:
                if judging.rubric and judging.reason == "conversation_open":
                    self._conversations.add_turn(transaction, run, judging.rubric, now)
                elif judging.state == "queued":
                    self._jobs.add(transaction, _job(judging, [run], now))

    def committed(self, runs: Sequence[Trajectory], rubrics: Sequence[Rubric]) -> None:
        metrics.count(runs)
        if self._model and "judge" in self._settings.roles:
            from monitor.judge.live.metrics import prepare  # Only a process that judges exposes verdicts.

            for run in {(run.agent, run.version, run.environment): run for run in runs}.values():
                for rubric in eligible_rubrics(run, rubrics, model=self._model)[0]:
                    prepare(run, rubric)

    async def close_conversations(self, rubrics: Sequence[Rubric]) -> bool:
        """Samples the conversations that have gone quiet. Returns whether more may be waiting."""
        now = await self._database.now()
        due = await self._conversations.idle_since(now - self._settings.conversation_idle, most=_CONVERSATIONS_AT_ONCE)
        pool_of, named = pools(rubrics, self._settings), {rubric.name: rubric for rubric in rubrics}
        over = [await self._close(idle, named.get(idle.rubric), pool_of.get(idle.rubric), now) for idle in due]
        return len(due) == _CONVERSATIONS_AT_ONCE and any(over)

    async def judge_now(self, run_id: str, rubrics: Sequence[Rubric]) -> list[str] | None:
        """Queues a run outside the sample, and names the rubrics that it now waits for. None if the run is gone."""
        if (run := await self._runs.get(run_id)) is None:
            return None
        usable, why_not = eligible_rubrics(run, rubrics, model=self._model)
        if not usable:
            raise InputError(why_not[0].message)
        return [rubric.name for rubric in usable if await self._request(run, rubric, later_turns=True)]

    async def explain_feedback(self, run_id: str, rubrics: Sequence[Rubric]) -> None:
        """Queues a run with negative feedback, for the rubrics whose samples have passed it over.

        The sample's own jobs and verdicts are left alone: replacing those of unhappy users would bias every estimate.
        A conversation that is still open gets its turn in `_close`.
        """
        if (run := await self._runs.get(run_id)) is None or not await self._has_room_for_feedback():
            return
        for rubric in eligible_rubrics(run, rubrics, model=self._model)[0]:
            is_passed_over = partial(_is_passed_over, rubric=rubric.name)
            if is_passed_over(run):
                stretches = (list(turns) for _, turns in groupby(await self._turns(run, rubric), is_passed_over))
                await self._queue(decision(rubric.name, "feedback"), next(turns for turns in stretches if run in turns))

    async def judge_labelled(self, rubrics: Sequence[Rubric], rubric: str | None = None) -> int:
        """Queues the labelled runs that today's judge has not seen, and counts them."""
        if not self._model:
            raise InputError(decision(None, "no_model").message)
        queued, named = 0, {r.name: r for r in rubrics if r.criteria and rubric in (None, r.name)}
        if rubric and not named:
            raise InputError(f"no rubric with criteria is named {rubric!r}")
        for label in await Labels(self._database).all():
            if label.rubric in named and (run := await self._runs.get(label.run_id)):
                queued += await self._request(run, named[label.rubric], later_turns=False)
        return queued

    async def requeue(self) -> tuple[int, int]:
        """Queues the dead letters again. Counts those queued, and those dropped as unreadable or out of date."""
        outcomes = []
        for letter in await self._jobs.dead_letters():
            await self._check_room()
            transaction, now = self._database.transaction(), await self._database.now()
            self._jobs.remove_dead_letter(transaction, letter)
            job = letter.job and structs.replace(letter.job, queued_at=now, failed_at=None, strikes=0)
            outcome = "dropped"
            if job and await self._jobs.is_open(job):
                if job.chance:  # The open job is a request, which cannot carry this one's weight.
                    self._jobs.add_dead_letter(transaction, letter)
                    outcome = "kept"
            elif job and (turns := await self._runs.get_many(job.run_ids)):
                await self._mark(transaction, turns, decision(job.rubric, "requeued", job.chance))
                self._jobs.add(transaction, job)
                outcome = "queued"
            if await transaction.commit():
                break  # Another process is requeueing them.
            outcomes.append(outcome)
        return outcomes.count("queued"), outcomes.count("dropped")

    async def _choose(self, candidates: Sequence[_Candidate], pool: SamplingPool, now: float) -> list[Choice]:
        if not pool.sample_rate:
            return [Choice("not_sampled", 0)] * len(candidates)
        state, by_agent = SamplingState(self._database, pool), defaultdict(list)
        for candidate in candidates:
            by_agent[candidate.run.agent].append(candidate.run)
        sizes = {agent: fmean(map(guess_tokens, runs[:_RUNS_SIZED])) for agent, runs in by_agent.items()}
        # If other replicas win every attempt, the pace misses this batch. Its recorded chances are still right.
        for _ in range(_WRITE_ATTEMPTS):
            shared = await state.read(sizes)
            costs = {agent: size * self._cost(shared.price, pool) for agent, size in sizes.items()}
            sampler = Sampler(pool.sample_rate, shared.pace, waiting_jobs=shared.waiting_jobs, now=now)
            choices = [
                sampler.choose(
                    c.run, shared.profiles[c.run.agent], uniform=c.uniform, cost=costs[c.run.agent], jobs=c.jobs
                )
                for c in candidates
            ]
            if await state.write(shared, now):
                break
        return choices

    def _cost(self, price: Amount, pool: SamplingPool) -> float:
        """As a share of the pool's hourly budget, in whichever unit runs out first."""
        caps = (
            (price.tokens, self._settings.judge_tokens_per_hour * pool.budget_share),
            (price.dollars, self._settings.judge_dollars_per_hour * pool.budget_share),
        )
        return max((amount / cap if cap else math.inf for amount, cap in caps if amount), default=0)

    async def _close(
        self, idle: IdleConversation, rubric: Rubric | None, pool: SamplingPool | None, now: float
    ) -> bool:
        """False if the draw has to wait. `pool` is None if the rubric has been removed."""
        transaction, stored = self._database.transaction(), (await self._runs.read_many(idle.run_ids)).values()
        turns = conversation.in_order([each.trajectory() for each in stored])
        self._conversations.close(transaction, idle)
        if not turns:
            if not await transaction.commit() and idle.run_ids:
                metrics.LOST.inc()
            return True
        # A requested job has the same name, and the sample's own would be dropped as its duplicate.
        requested = _job(decision(idle.rubric, "requested"), turns, now)
        if await self._jobs.is_open(requested):
            await self._conversations.postpone(idle, now)
            return False
        self._jobs.expect_closed(transaction, requested)
        for each in stored:  # Its verdicts may have come since the turns were read.
            self._runs.expect_unchanged(transaction, each)
        # As first stored, so that neither feedback nor the verdicts that it led to change the chance.
        whole = conversation.join(conversation.in_order([each.record for each in stored]))
        uniform = draw(f"{whole.agent} {whole.conversation_id}")
        (choice,) = (
            await self._choose([_Candidate(whole, uniform, 1)], pool, now) if pool else [Choice("rubric_gone", 0)]
        )
        drawn = decision(idle.rubric, "conversation" if choice.reason in CHOSEN else choice.reason, choice.chance)
        is_disliked = any(feedback.value is False for turn in turns for feedback in turn.feedback)
        is_seen_whole = all(judged_before(turn, idle.rubric) for turn in turns)
        is_answered = rubric and is_seen_whole and self._has_answer(turns[-1], rubric)
        is_adopted = is_answered and drawn.state == "queued"
        needs_reason = pool and is_disliked and drawn.state == "skipped" and not is_answered
        judging = decision(idle.rubric, "feedback") if needs_reason and await self._has_room_for_feedback() else drawn
        await self._mark(transaction, turns, judging)
        if is_adopted:
            adoption.adopt(self._database, transaction, stored, turns[-1], drawn, now)
        elif judging.state == "queued":
            self._jobs.add(transaction, _job(judging, turns, now))
        if not await transaction.commit():
            metrics.count([structs.replace(whole, judging=(drawn,))])
            if is_adopted:
                adoption.count(turns[-1], drawn)
        return True

    async def _request(self, run: Trajectory, rubric: Rubric, *, later_turns: bool) -> bool:
        """False if there is nothing to do, as today's judge has already answered."""
        turns = await self._turns(run, rubric)
        turns = turns if later_turns else turns[: turns.index(run) + 1]
        if self._has_answer(turns[-1], rubric):
            return False
        await self._queue(decision(rubric.name, "requested"), turns)
        return True

    def _has_answer(self, run: Trajectory, rubric: Rubric) -> bool:
        """Whether it has verdicts from today's model on today's rubric."""
        judge = rubric.name, rubric.version, rubric.judge.model or self._model
        return any((v.rubric, v.rubric_version, v.model) == judge for v in run.verdicts)

    async def _turns(self, run: Trajectory, rubric: Rubric) -> list[Trajectory]:
        """The run, in its conversation if the rubric judges those."""
        if not (rubric.scope == "conversation" and run.conversation_id and self._turns_of):
            return [run]
        others = [turn for turn in await self._runs.get_many(await self._turns_of(run)) if turn.id != run.id]
        return conversation.in_order([*others, run])

    async def _queue(self, judging: Judging, turns: Sequence[Trajectory]) -> None:
        """Does nothing if that job already waits."""
        job = _job(judging, turns, await self._database.now())
        if not await self._jobs.is_open(job):
            await self._check_room()
            transaction = self._database.transaction()
            self._jobs.expect_closed(transaction, job)
            await self._mark(transaction, turns, judging)
            self._jobs.add(transaction, job)
            await transaction.commit()

    async def _mark(self, transaction: Transaction, turns: Sequence[Trajectory], judging: Judging) -> None:
        """Records the decision on each turn, unless the turn has verdicts, which stay until new ones replace them."""
        for turn in turns:
            if not judged_before(turn, judging.rubric):
                await self._runs.set_judging(transaction, turn.id, judging)

    async def _has_room_for_feedback(self) -> bool:
        return await self._jobs.waiting() < MOST_WAITING_FOR_FEEDBACK

    async def _check_room(self) -> None:
        if await self._jobs.waiting() >= MOST_WAITING_JOBS:
            raise InputError(f"the judge's queue is full, with {MOST_WAITING_JOBS} jobs; try again when it has drained")


def _is_passed_over(run: Trajectory, rubric: str) -> bool:
    return all(judging.state == "skipped" for judging in run.judging if judging.rubric == rubric)


def _job(judging: Judging, turns: Sequence[Trajectory], now: float) -> Job:
    run_ids = tuple(turn.id for turn in turns)
    return Job(
        rubric=judging.rubric or "", run_ids=run_ids, reason=judging.reason, chance=judging.chance, queued_at=now
    )
