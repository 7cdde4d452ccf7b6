"""Sends one run of a coding agent through `toolwatch serve`. Each of its model calls repeats the whole history.

Usage: python -m bench.long_run [CALLS]
"""

import sys

from bench import rig
from tests.support.long_runs import coding_run, in_requests

MIB = 2**20


def main(calls):
    with rig.deployment() as (toolwatch, redis):
        idle_cpu, sent = rig.cpu_seconds(toolwatch), 0
        for request in in_requests(coding_run(calls)):
            rig.send(toolwatch.http_port, [body := request.SerializeToString()], clients=1)
            sent += len(body)
        rig.await_runs(toolwatch, 1)
        [run] = toolwatch.wait_for(1)
        print(f"sent {sent / MIB:,.0f} MiB; stored {len(run['calls']):,} of {calls:,} calls")
        print(f"agent {run['agent']}, user {run['user_id']}, error {run['error']!r}")
        print(f"gaps {[gap['kind'] for gap in run['gaps']]}, findings {[each['check'] for each in run['findings']]}")
        print(f"Toolwatch: {rig.cpu_seconds(toolwatch) - idle_cpu:.0f} CPU seconds", end=", ")
        print(f"peak {rig.peak_bytes(toolwatch) / rig.MB:.0f} MB; Redis: peak {rig.peak_bytes(redis) / rig.MB:.0f} MB")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 2000)
