# The dashboards: rows of panels. `show` maps each legend to its query; `link` opens the runs behind a series.
# In both, {name} is a label. In a query, AGENT stands for the agent variable, and WHO for it with the version and
# the environment.
# A panel is a time series unless its `kind` is `stat`. Only pass^k needs the recording rules.

agents:
  title: Toolwatch / Agents
  rows:
    Runs:
      - title: Runs
        about: Stored runs a second.
        unit: ops
        show:
          "{agent} {version} {environment}": |
            sum by (agent, version, environment) (rate(toolwatch_trajectories_total{WHO}[$__rate_interval]))
        link: /runs?agent={agent}&version={version}
      - title: Flagged runs
        about: Share of runs flagged by a check or a rule. The judge's verdicts come later, and are below.
        unit: percentunit
        show:
          "{agent} {version} {environment}": |
            sum by (agent, version, environment) (
              rate(toolwatch_trajectories_total{WHO, flagged="true"}[$__rate_interval]))
              / sum by (agent, version, environment) (rate(toolwatch_trajectories_total{WHO}[$__rate_interval]))
        link: /queue?agent={agent}&version={version}
      - title: Findings per run
        about: Findings of each check and rule, notes included.
        unit: short
        show:
          "{agent} {version} {environment} {check}": |
            (sum by (agent, version, environment, check) (rate(toolwatch_findings_total{WHO}[$__rate_interval])) > 0)
              / on (agent, version, environment) group_left
            sum by (agent, version, environment) (rate(toolwatch_trajectories_total{WHO}[$__rate_interval]))
        link: /runs?agent={agent}&version={version}&check={check}
    Drift:
      - title: Open episodes
        about: The behaviour that leads each episode, before and after the change.
        unit: percentunit
        empty: No drift
        show:
          "{agent} {version} {environment} {tool} {signal}, {period}": |
            max by (agent, version, environment, tool, signal, period) (toolwatch_drift_ratio{WHO})
        link: /drift?agent={agent}&version={version}&tool={tool}&signal={signal}
      - title: Runs in the baseline
        about: Drift is detected once an agent's baseline has 500 runs.
        kind: stat
        unit: short
        show:
          "{agent} {environment}": max by (agent, environment) (toolwatch_drift_baseline_runs{AGENT})
        link: /drift?agent={agent}
    Tools:
      - title: Calls per run
        about: How often a run calls each tool.
        unit: short
        show:
          "{agent} {version} {environment} {tool}": |
            sum by (agent, version, environment, tool) (rate(toolwatch_tool_calls_total{WHO}[$__rate_interval]))
              / on (agent, version, environment) group_left
            sum by (agent, version, environment) (rate(toolwatch_trajectories_total{WHO}[$__rate_interval]))
        link: &tool /runs?agent={agent}&version={version}&tool={tool}
      - title: Tool errors
        about: Share of calls that failed, among those whose end was seen.
        unit: percentunit
        show:
          "{agent} {version} {environment} {tool}": |
            sum by (agent, version, environment, tool) (
              rate(toolwatch_tool_calls_total{WHO, status="error"}[$__rate_interval]))
              / sum by (agent, version, environment, tool) (
                rate(toolwatch_tool_calls_total{WHO, status=~"ok|error"}[$__rate_interval]))
        link: *tool
      - title: Tool accuracy
        about: Share of graded calls that pass. The judge's sample favours suspect runs, so its figure reads low.
        unit: percentunit
        show:
          "{agent} {version} {environment} {tool}, by {basis}": |
            sum by (agent, version, environment, tool, basis) (
              rate(toolwatch_tool_call_grades_total{WHO, grade="pass"}[$__rate_interval]))
            / sum by (agent, version, environment, tool, basis) (
              rate(toolwatch_tool_call_grades_total{WHO, grade!="unknown"}[$__rate_interval]))
        link: *tool
    Time and cost:
      - title: Run duration
        about: The median and the 95th percentile.
        unit: s
        show:
          "{agent} {version} {environment}, median": |
            histogram_quantile(0.5, sum by (agent, version, environment, le) (
              rate(toolwatch_run_duration_seconds_bucket{WHO}[$__rate_interval])))
          "{agent} {version} {environment}, 95th percentile": |
            histogram_quantile(0.95, sum by (agent, version, environment, le) (
              rate(toolwatch_run_duration_seconds_bucket{WHO}[$__rate_interval])))
        link: /runs?agent={agent}&version={version}
      - title: Tool duration
        about: The 95th percentile of each tool's calls.
        unit: s
        show:
          "{agent} {version} {environment} {tool}": |
            histogram_quantile(0.95, sum by (agent, version, environment, tool, le) (
              rate(toolwatch_tool_duration_seconds_bucket{WHO}[$__rate_interval])))
        link: *tool
      - title: Tokens per run
        about: Of the agent's own model, as its traces report them.
        unit: short
        empty: The traces report no tokens
        show:
          "{agent} {version} {environment} {type}": |
            sum by (agent, version, environment, type) (rate(toolwatch_run_tokens_total{WHO}[$__rate_interval]))
              / on (agent, version, environment) group_left
            sum by (agent, version, environment) (rate(toolwatch_trajectories_total{WHO}[$__rate_interval]))
        link: /runs?agent={agent}&version={version}
      - title: Agent cost per hour
        about: An estimate, at the list price of each run's model and with no discount for cached input.
        unit: currencyUSD
        empty: No model with a known price
        show:
          "{agent} {version} {environment}": |
            sum by (agent, version, environment) (rate(toolwatch_run_cost_dollars_total{WHO}[$__rate_interval])) * 3600
        link: /runs?agent={agent}&version={version}
    Rubrics:
      - title: Rule violations
        about: Share of runs that broke each rule.
        unit: percentunit
        empty: No rules
        show:
          "{agent} {version} {environment} {rule}": |
            sum by (agent, version, environment, rule) (rate(toolwatch_rule_violations_total{WHO}[$__rate_interval]))
              / on (agent, version, environment) group_left
            sum by (agent, version, environment) (rate(toolwatch_trajectories_total{WHO}[$__rate_interval]))
        link: /runs?agent={agent}&version={version}&check={rule}
      - title: Pass rate, by the judge
        about: Over the hour before each point, with each verdict weighted by its chance of being sampled.
        unit: percentunit
        show:
          "{agent} {version} {environment} {rubric}/{criterion}": |
            sum by (agent, version, environment, rubric, criterion) (
              rate(toolwatch_verdicts_weighted_total{WHO, verdict="pass"}[1h]))
              / sum by (agent, version, environment, rubric, criterion) (
                rate(toolwatch_verdicts_weighted_total{WHO, verdict=~"pass|fail"}[1h]))
        link: /runs?agent={agent}&version={version}&criterion={criterion}
      - title: Pass rate over 30 days, with its interval
        about: Share of runs that pass every criterion, in all environments. Audits, once there are some, correct it.
        unit: percentunit
        show:
          "{agent} {version} {rubric}, {basis} {bound}": |
            max by (agent, version, rubric, basis, bound) (
              toolwatch_pass_ratio{AGENT, version=~"$version", criterion="(all)"}
              and on (rubric, rubric_version, model) toolwatch_judge_info)
        link: /runs?agent={agent}&version={version}
      - title: The judge's agreement with reviewers
        about: On runs audited at random, for every agent that the rubric covers.
        kind: stat
        unit: percentunit
        empty: No audits yet
        show:
          "{rubric}/{criterion}": |
            max by (rubric, criterion) (toolwatch_judge_agreement_ratio
              and on (rubric, rubric_version, model) toolwatch_judge_info)
        link: /calibration?rubric={rubric}
    Probes:
      - title: pass^k
        about: The chance that k runs of a task all pass, over the day before each point, averaged over tasks.
        unit: percentunit
        empty: No run names a task
        show:
          "{agent} {version} {environment} k={k}": |
            avg by (agent, version, environment, k) (toolwatch:task_pass_k{WHO})
        link: /runs?agent={agent}&version={version}
      - title: Runs that match their reference
        about: Over the hour before each point.
        unit: percentunit
        empty: No references
        show:
          "{agent} {version} {environment} {task}": |
            sum by (agent, version, environment, task) (rate(toolwatch_task_matches_total{WHO, outcome="pass"}[1h]))
              / sum by (agent, version, environment, task) (
                rate(toolwatch_task_matches_total{WHO, outcome!="unknown"}[1h]))
        link: /runs?agent={agent}&version={version}&task={task}

health:
  title: Toolwatch / Health
  rows:
    Receiving:
      - title: OTLP requests
        about: By their answer. Senders retry after overloaded, spool_full, redis_down and redis_full.
        unit: reqps
        show:
          "{outcome}": sum by (outcome) (rate(toolwatch_otlp_requests_total[$__rate_interval]))
      - title: Spans received
        about: Spans and log records in accepted requests.
        unit: ops
        show:
          "{kind}": sum by (kind) (rate(toolwatch_spans_received_total[$__rate_interval]))
      - title: Spans dropped
        about: The reasons duplicate and no_agent_activity lose nothing.
        unit: ops
        show:
          "{reason}": sum by (reason) (rate(toolwatch_spans_dropped_total[$__rate_interval]))
    Evaluating:
      - title: Waiting
        about: How long the oldest due trace, and the judge's oldest job, have waited.
        unit: s
        show:
          to be checked: max(toolwatch_spool_lag_seconds)
          to be judged: max(toolwatch_judge_queue_oldest_seconds)
      - title: Redis
        about: Senders are refused when the spool reaches its limit.
        unit: bytes
        show:
          spool: max(toolwatch_spool_bytes)
          spool limit: max(toolwatch_spool_limit_bytes)
          stored runs: max(toolwatch_stored_bytes)
      - title: Failures of background work
        about: Each is retried after a second.
        unit: ops
        show:
          "{reason}": sum by (reason) (rate(toolwatch_loop_failures_total[$__rate_interval]))
    History:
      - title: Lag
        about: The age of the oldest change that history has yet to copy from Redis.
        unit: s
        show:
          behind: max(toolwatch_history_lag_seconds)
      - title: Size
        about: Past --history-gb, the oldest clean runs are dropped.
        unit: bytes
        show:
          runs: max(toolwatch_history_bytes)
      - title: Runs added, dropped and lost
        about: A lost run never reached history.
        unit: ops
        show:
          added: sum(rate(toolwatch_history_runs_total[$__rate_interval]))
          "dropped: {reason}": sum by (reason) (rate(toolwatch_history_expired_runs_total[$__rate_interval]))
          "lost: {reason}": sum by (reason) (rate(toolwatch_history_lost_runs_total[$__rate_interval]))
    What could not be seen:
      - title: Runs with gaps
        about: Share of runs with missing or damaged telemetry, which some checks then cannot judge.
        unit: percentunit
        empty: No gaps
        show:
          "{agent} {version} {environment} {kind}": |
            sum by (agent, version, environment, kind) (rate(toolwatch_gaps_total{WHO}[$__rate_interval]))
              / on (agent, version, environment) group_left
            sum by (agent, version, environment) (rate(toolwatch_trajectories_total{WHO}[$__rate_interval]))
        link: /runs?agent={agent}&version={version}
      - title: Undecided checks
        about: Times a second that a check or rule applied but could not answer.
        unit: ops
        empty: None
        show:
          "{agent} {version} {environment} {check}": |
            sum by (agent, version, environment, check) (rate(toolwatch_undecided_checks_total{WHO}[$__rate_interval]))
        link: /runs?agent={agent}&version={version}
      - title: Runs offered to the drift detector
        about: A run whose gaps may hide calls is left out.
        unit: ops
        show:
          "{outcome}": sum by (outcome) (rate(toolwatch_drift_runs_total[$__rate_interval]))
    Judging:
      - title: Sampling
        about: Why runs were or were not judged.
        unit: ops
        show:
          "{agent} {decision}": |
            sum by (agent, decision) (rate(toolwatch_sampling_decisions_total{AGENT}[$__rate_interval])) > 0
        link: /runs?agent={agent}
      - title: Judge calls
        about: By outcome. A failed call is never a score.
        unit: ops
        show:
          "{outcome}": sum by (outcome) (rate(toolwatch_judge_calls_total[$__rate_interval])) > 0
      - title: Judge latency
        about: The time that one model call takes.
        unit: s
        show:
          median: histogram_quantile(0.5, sum by (le) (rate(toolwatch_judge_duration_seconds_bucket[$__rate_interval])))
          95th percentile: |
            histogram_quantile(0.95, sum by (le) (rate(toolwatch_judge_duration_seconds_bucket[$__rate_interval])))
      - title: Queues
        about: Work that waits. Dead letters wait for `toolwatch requeue`.
        unit: short
        show:
          traces due: max(toolwatch_spool_overdue_traces)
          batches for the drift detector: max(toolwatch_drift_backlog_batches)
          batches that it ever missed: max(toolwatch_drift_dropped_batches)
          judge jobs: max(toolwatch_judge_queue_jobs)
          dead letters: max(toolwatch_judge_dead_letters)
      - title: Budget used
        about: Over the last hour, by all replicas.
        unit: percentunit
        show:
          "{unit}": max by (unit) (toolwatch_judge_budget_used_ratio)
      - title: Cost per hour
        about: For models whose price litellm knows.
        unit: currencyUSD
        show:
          cost: sum(rate(toolwatch_judge_cost_dollars_total[$__rate_interval])) * 3600
