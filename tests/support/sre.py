"""An SRE agent whose tools depend on what it is asked, with values, durations and tokens."""

from monitor.trajectory import Call, Trajectory
from tests.support.drift import Traffic

REQUESTS = {
    "restart": ("{} keeps crashing, restart it", "Can you restart {}? It hangs", "Restart {} please, it is stuck"),
    "memory": ("{} needs more memory", "Raise the memory limit of {}", "{} was killed for memory, fix the limit"),
    "status": ("What is the status of {}?", "Is {} healthy right now?", "Show me the status of {} please"),
    "certificate": ("Renew the expired certificate for {}", "Rotate the TLS certificate of {}"),
}
SERVICES = ("checkout", "search", "billing", "gateway", "mailer")
NAMESPACES = ("shop", "payments", "platform")


class Sre(Traffic):
    def run(self, *, restarts=0.3, refused=0, unit=1, elsewhere=0, slow=1, tokens=1, failing=None, logs=1, **fields):
        """`refused` and `elsewhere` are shares: of a request that it declines, and of runs in an unseen namespace."""
        rng = self.random
        kind = rng.choices(list(REQUESTS), [restarts, (1 - restarts) / 2, (1 - restarts) / 2, 0])[0]
        kind = "certificate" if rng.random() < refused else kind
        service = rng.choice(SERVICES)
        namespace = "kube-system" if rng.random() < elsewhere else rng.choice(NAMESPACES)
        pod = {"pod": f"{service}-{rng.getrandbits(32):x}"}

        def call(tool, **args):
            status = "error" if tool == failing or rng.random() < 0.01 else "ok"
            return Call(tool=tool, args=args, status=status, duration_seconds=slow * rng.lognormvariate(-2, 0.5))

        calls = [] if kind == "certificate" else [call("get_pods", namespace=namespace)]
        if kind == "restart":
            calls += [call("get_logs", **pod)] * (rng.random() < logs)
            calls += [call("restart_pod", **pod, reason=f"It stopped answering after {rng.randrange(99)} requests")]
        elif kind == "memory":
            memory = rng.choice((2048, 4096, 4096, 8192)) / unit
            calls += [call("get_metrics", **pod), call("set_memory", **pod, memory_mb=memory)]
        elif kind == "status" and rng.random() < 0.5:
            calls += [call("get_metrics", **pod)]
        return Trajectory(
            id=f"run-{next(self._numbers)}",
            user_messages=(rng.choice(REQUESTS[kind]).format(service),),
            calls=tuple(calls),
            duration_seconds=sum(1 + made.duration_seconds for made in calls) + rng.lognormvariate(0, 0.3),
            input_tokens=round(tokens * (1 + len(calls)) * rng.lognormvariate(7, 0.2)),
            output_tokens=round(tokens * rng.lognormvariate(5, 0.4)),
            **{"agent": "sre", "version": "1.4.2", "model": "model-a"} | fields,
        )
