# Every alert, once, for Prometheus and Grafana. An alert fires for each series that its `expr` returns.
#
# In `summary` and `link`, {name} is a label. {value} is the series' value and {before} that of the `before` query,
# shown as :percent, :count or :duration. {direction} says whether {value} is up or down from {before}.
# {in_environment} and {and_environment} give the environment, for a sentence and for a link, if there is one.
#
# An alert about an {agent} gets that agent's `owner` as a label. `from_series` lists those that it has already.
#
# Counters are per process, and are summed. Gauges are read from Redis by every replica, so they take max.

toolwatch-agents:
  # The detector has weighed the evidence already, so there is no `for` and no further guard on traffic.
  # last_over_time keeps one episode one alert while a lone replica restarts.
  # The first release's series name no episode and no severity, and linger for a while after an upgrade.
  - name: ToolwatchDrift
    severity: critical
    from_series: [severity] # A warning for latency and tokens, and outside production.
    expr: |
      max by (episode) (last_over_time(toolwatch_drift_ratio{period="after"}[3m]))
        * on (episode) group_right
      max by (agent, version, environment, tool, signal, episode, behaviour, among, severity) (
        last_over_time(toolwatch_drift_info{episode!=""}[3m]))
    before:
      expr: last_over_time(toolwatch_drift_ratio{period="before"}[3m])
      by: [episode]
    summary: >-
      {agent} {version}{in_environment} {behaviour} in {value:percent} of {among}, {direction} from {before:percent}
    link: /drift/{episode}

  - name: ToolwatchRuleBroken
    severity: critical
    from_series: [severity, owner] # A warning outside production.
    expr: max by (agent, version, environment, rule, owner, severity) (last_over_time(toolwatch_rule_page[3m]))
    summary: "{agent} {version}{in_environment} broke the rule {rule}"
    link: /runs?agent={agent}&version={version}{and_environment}&check={rule}

  - name: ToolwatchToolAccuracyFalling
    severity: warning
    for: 10m
    expr: |
      toolwatch:tool_accuracy:ratio1h < on (agent, version, environment, tool, basis) toolwatch:tool_accuracy:floor1h
    before:
      expr: toolwatch:tool_accuracy:ratio1w
      by: [agent, environment, tool, basis]
    summary: >-
      {agent} {version}{in_environment} passes the {basis} in {value:percent} of its {tool} calls,
      down from {before:percent}
    link: /queue?agent={agent}&version={version}{and_environment}&tool={tool}

  - name: ToolwatchPassRateFalling
    severity: warning
    for: 10m
    expr: |
      toolwatch:pass_rate:ratio3h < on (agent, version, environment, rubric, criterion) toolwatch:pass_rate:floor3h
    before:
      expr: toolwatch:pass_rate:ratio1w
      by: [agent, environment, rubric, criterion]
    summary: >-
      {agent} {version}{in_environment} passes {rubric}/{criterion} in {value:percent} of runs,
      down from {before:percent}
    link: /runs?agent={agent}&version={version}{and_environment}&criterion={criterion}

  - name: ToolwatchRuleViolations
    severity: warning
    expr: |
      (sum by (agent, version, environment, rule) (increase(toolwatch_rule_violations_total[30m])) >= 3)
        / on (agent, version, environment) group_left
      sum by (agent, version, environment) (increase(toolwatch_trajectories_total[30m]))
      > 0.01
    summary: "{agent} {version}{in_environment} broke the rule {rule} in {value:percent} of the last 30 minutes' runs"
    link: /runs?agent={agent}&version={version}{and_environment}&check={rule}

  - name: ToolwatchProblemReopened
    severity: warning
    expr: max by (agent, version, problem) (last_over_time(toolwatch_problem_reopened[3m]))
    summary: "{agent} {version} has a problem that had been resolved"
    link: /queue/{problem}

  # Kappa catches a judge that passes everything when most runs do pass. It says little near full agreement.
  - name: ToolwatchJudgeDisagrees
    severity: warning
    for: 30m
    expr: |
      max by (rubric, criterion, model) (
        (toolwatch_judge_agreement_ratio{criterion!="(all)"} < 0.8
          or (toolwatch_judge_agreement_ratio{criterion!="(all)"} < 0.95 and toolwatch_judge_kappa < 0.4))
        and toolwatch_judge_audit_labels >= 30
        and on (rubric, rubric_version, model) toolwatch_judge_info)
    summary: "{model} agrees with reviewers on {rubric}/{criterion} in only {value:percent} of audited runs"
    link: /calibration?rubric={rubric}

  # Runs were expected: the half hour before had 30, or the same one yesterday did.
  # Runs with no environment are not missed when one has just appeared: they have a name now, as after an upgrade.
  - name: ToolwatchAgentSilent
    severity: warning
    for: 5m
    expr: |
      (sum by (agent, environment) (toolwatch:runs:increase30m{agent!="other"} offset 35m) >= 30
        or sum by (agent, environment) (toolwatch:runs:increase30m{agent!="other"} offset 1d) >= 30)
      unless sum by (agent, environment) (toolwatch:runs:increase30m) > 0
      unless sum by (agent) (
        toolwatch:runs:increase30m{environment!=""}
          unless on (agent, environment) last_over_time(toolwatch:runs:increase30m[1d] offset 25h)) > 0
      and on () toolwatch_spool_bytes
    summary: "{agent}{in_environment} has had no run for 30 minutes, where about {value:count} were expected"
    link: /?agent={agent}

toolwatch-health:
  - name: ToolwatchDown
    severity: critical
    for: 5m
    expr: max(absent(toolwatch_spool_bytes))
    summary: No Toolwatch evaluator is reporting, so no run is being checked
    link: /

  - name: ToolwatchLoopFailing
    severity: critical
    for: 5m
    expr: sum by (reason) (increase(toolwatch_loop_failures_total{reason!="database_down"}[2m])) >= 3
    summary: "Toolwatch's background work keeps failing: {reason}"
    link: /

  - name: ToolwatchBacklog
    severity: warning
    for: 10m
    expr: max(toolwatch_spool_lag_seconds) > 120
    summary: Runs wait {value:duration} to be checked
    link: /

  - name: ToolwatchSpoolFilling
    severity: warning
    for: 5m
    expr: max(toolwatch_spool_bytes) / max(toolwatch_spool_limit_bytes) > 0.8
    summary: The spool is {value:percent} full; when it is full, senders are refused
    link: /

  - name: ToolwatchRedisMayEvict
    severity: warning
    for: 5m
    expr: max(toolwatch_redis_may_evict) == 1
    summary: Redis is set to delete keys when it is full, and Toolwatch's data would go unseen
    link: /

  - name: ToolwatchRefusingRequests
    severity: warning
    for: 5m
    expr: |
      (sum by (outcome) (increase(toolwatch_otlp_requests_total{outcome!="accepted"}[10m])) >= 10)
        / on () group_left sum(increase(toolwatch_otlp_requests_total[10m]))
      > 0.01
    summary: "Toolwatch refuses {value:percent} of OTLP requests: {outcome}"
    link: /

  - name: ToolwatchDroppingSpans
    severity: warning
    for: 10m
    expr: |
      (sum by (reason) (increase(toolwatch_spans_dropped_total{reason!~"duplicate|no_agent_activity"}[15m])) >= 20)
        / on () group_left sum(increase(toolwatch_spans_received_total[15m]))
      > 0.01
    summary: "Toolwatch drops {value:percent} of spans: {reason}"
    link: /

  # The gauge is a total in Redis, which a new replica reports as 0 at first. So it is held against its highest.
  - name: ToolwatchDriftMissingRuns
    severity: warning
    expr: |
      max(toolwatch_drift_dropped_batches) - max(max_over_time(toolwatch_drift_dropped_batches[1d] offset 30m)) > 0
    summary: The drift detector is behind, and has missed {value:count} batches of runs in 30 minutes
    link: /drift

  - name: ToolwatchHistoryDown
    severity: warning
    for: 5m
    expr: min(toolwatch_history_up) == 0
    summary: History's database cannot be read or written, so new runs wait in Redis
    link: /

  - name: ToolwatchHistoryBehind
    severity: warning
    for: 10m
    expr: max(toolwatch_history_lag_seconds) > 300 unless on () min(toolwatch_history_up) == 0
    summary: History is {value:duration} behind, so the pages lack the newest runs
    link: /

  - name: ToolwatchHistoryLosingRuns
    severity: warning
    expr: sum by (reason) (increase(toolwatch_history_lost_runs_total[30m])) > 0
    summary: "{value:count} runs of the last 30 minutes never reached history: {reason}"
    link: /

  - name: ToolwatchRubricInvalid
    severity: warning
    for: 5m
    expr: min(toolwatch_rubric_reload_ok) == 0
    summary: A changed rubric does not load. The old one still applies, but no process can restart
    link: /

  - name: ToolwatchJudgeErrors
    severity: warning
    for: 10m
    expr: |
      sum by (outcome) (increase(toolwatch_judge_calls_total{outcome!="ok"}[15m])) >= 3
      and on ()
      sum(increase(toolwatch_judge_calls_total{outcome!="ok"}[15m])) / sum(increase(toolwatch_judge_calls_total[15m]))
        > 0.2
    summary: "{value:count} judge calls failed in 15 minutes: {outcome}"
    link: /

  - name: ToolwatchJudgeDown
    severity: warning
    for: 10m
    expr: |
      sum(increase(toolwatch_sampling_decisions_total{
        decision=~"sampled|findings|rare_path|new_version|quiet_agent|conversation|shed"}[1h])) >= 3
      unless on () toolwatch_judge_info
    summary: Runs are queued for the judge, but no judge process is reporting
    link: /

  - name: ToolwatchJudgeBacklog
    severity: warning
    for: 10m
    expr: |
      max(toolwatch_judge_queue_oldest_seconds) > 1800
      or max(toolwatch_judge_queue_oldest_seconds)
        and sum(increase(toolwatch_sampling_decisions_total{decision="shed"}[15m])) >= 10
    summary: The judge is not keeping up; its oldest job has waited {value:duration}
    link: /

  - name: ToolwatchVerdictsLost
    severity: warning
    expr: sum(increase(toolwatch_judge_lost_verdicts_total[1h])) > 0
    summary: "{value:count} verdicts were lost in an hour, as their runs were gone; pass rates may be biased"
    link: /calibration

  - name: ToolwatchJudgeDeadLetters
    severity: info
    for: 15m
    expr: max(toolwatch_judge_dead_letters) >= 10
    summary: The judge has given up on {value:count} jobs
    link: /

  # A budget that is nearly used is doing its job. This is for one that keeps wanted runs from the judge.
  - name: ToolwatchJudgeBudgetSpent
    severity: info
    for: 30m
    expr: |
      max by (unit) (toolwatch_judge_budget_used_ratio) >= 0.9
      and on () sum(increase(toolwatch_sampling_decisions_total{decision="budget"}[30m])) >= 10
    summary: The judge has used {value:percent} of its hourly budget of {unit}, and runs go unjudged
    link: /
