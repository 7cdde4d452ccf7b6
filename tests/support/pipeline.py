"""The receive and evaluate roles in the test's own process, stepped by hand, so that no test has to wait."""

import struct
from contextlib import contextmanager
from types import SimpleNamespace

from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from prometheus_client import REGISTRY

from monitor.otlp import wire
from monitor.roles.assessor import Assessor
from monitor.roles.evaluate import Evaluator
from monitor.roles.receive import Receiver
from monitor.runtime.export import Exporter
from monitor.runtime.rubrics import LiveRubrics
from monitor.settings import Settings
from monitor.store.feed import Feed
from monitor.store.runs import Runs
from monitor.store.spool import Spool
from tests.support import traces


class Pipeline:
    def __init__(self, database, *, assessor=None, **chosen):
        settings = Settings(**{"settle": 0} | chosen)
        self.database, self.spool = database, Spool(database, settings)
        self._receiver = Receiver(settings, database)
        assessor = assessor or Assessor(settings, database)
        self.rubrics = LiveRubrics(settings.rubrics)
        self._evaluator = Evaluator(settings, database, self.rubrics, Exporter(None), assessor)

    async def send(self, *requests):
        """Each is an OTLP request or a list of spans. Returns the last one's rejections."""
        for request in requests:
            message = traces.request(request) if isinstance(request, list) else request
            answer = await self._receiver.accept(lambda message=message: message, 0)
        return answer

    async def drain(self):
        """Evaluates what is due, and returns every stored run, newest first."""
        while await self._evaluator.evaluate_batch():
            pass
        stored = await Runs(self.database).read_many(await Feed(self.database).run_ids())
        return [each.trajectory() for each in sorted(stored.values(), key=lambda each: -each.at)]

    async def spooled_bytes(self):
        return (await self.spool.backlog()).spooled_bytes

    async def end_leases(self):
        due = self.database.key("spool-due")
        await self.database.redis.zadd(due, dict.fromkeys(await self.database.redis.zrange(due, 0, -1), 0))

    async def pass_time(self, seconds):
        """Makes each waiting trace, and the time at which it is due, this much older."""
        redis, due = self.database.redis, self.database.key("spool-due")
        for trace_id in await redis.zrange(due, 0, -1):
            key = self.database.key("spool", trace_id.decode())
            times = struct.unpack(">dd", await redis.getrange(key, 2, 17))
            await redis.setrange(key, 2, struct.pack(">dd", *(time - seconds * 1000 for time in times)))
            await redis.zadd(due, {trace_id: max(0, await redis.zscore(due, trace_id) - seconds * 1000)})


def request_in(path):
    """A captured request, such as `001.traces.pb`."""
    _, signal, encoding = path.name.split(".")
    kind = ExportLogsServiceRequest if signal == "logs" else ExportTraceServiceRequest
    return wire.from_json(path.read_bytes(), kind) if encoding == "json" else kind.FromString(path.read_bytes())


@contextmanager
def dropped(reason):
    def total():
        return REGISTRY.get_sample_value("toolwatch_spans_dropped_total", {"reason": reason})

    counted, before = SimpleNamespace(), total()
    yield counted
    counted.count = total() - before
