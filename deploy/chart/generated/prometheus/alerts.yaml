# Made from deploy/source by `make generate`. Do not edit.
groups:
- name: toolwatch-agents
  rules:
  - alert: ToolwatchDrift
    expr: |-
      (max by (episode) (last_over_time(toolwatch_drift_ratio{job=~".*", period="after"}[3m]))
        * on (episode) group_right
      max by (agent, version, environment, tool, signal, episode, behaviour, among, severity) (
        last_over_time(toolwatch_drift_info{job=~".*", episode!=""}[3m])))
      * on (agent) group_left (owner) topk by (agent) (1, max by (agent, owner) (last_over_time(toolwatch_owner_info{job=~".*"}[3m])))
      or on (agent)
      (max by (episode) (last_over_time(toolwatch_drift_ratio{job=~".*", period="after"}[3m]))
        * on (episode) group_right
      max by (agent, version, environment, tool, signal, episode, behaviour, among, severity) (
        last_over_time(toolwatch_drift_info{job=~".*", episode!=""}[3m])))
    for: 0s
    labels: {}
    annotations:
      summary: '{{ $before := printf `max(last_over_time(toolwatch_drift_ratio{job=~".*", period="before", episode=%q}[3m]))` $labels.episode | query | first | value }}{{ $labels.agent }} {{ $labels.version }}{{ with $labels.environment }} in {{ . }}{{ end }} {{ $labels.behaviour }} in {{ $value | printf "%.2g" | humanizePercentage }} of {{ $labels.among }}, {{ if lt $value $before }}down{{ else }}up{{ end }} from {{ $before | printf "%.2g" | humanizePercentage }}'
      runs_url: http://localhost:4319/drift/{{ $labels.episode | urlquery }}
      runbook_url: http://localhost:4319/runbook#toolwatchdrift
  - alert: ToolwatchRuleBroken
    expr: max by (agent, version, environment, rule, owner, severity) (last_over_time(toolwatch_rule_page{job=~".*"}[3m]))
    for: 0s
    labels: {}
    annotations:
      summary: '{{ $labels.agent }} {{ $labels.version }}{{ with $labels.environment }} in {{ . }}{{ end }} broke the rule {{ $labels.rule }}'
      runs_url: http://localhost:4319/runs?agent={{ $labels.agent | urlquery }}&version={{ $labels.version | urlquery }}{{ with $labels.environment }}&environment={{ . | urlquery }}{{ end }}&check={{ $labels.rule | urlquery }}
      runbook_url: http://localhost:4319/runbook#toolwatchrulebroken
  - alert: ToolwatchToolAccuracyFalling
    expr: |-
      (toolwatch:tool_accuracy:ratio1h{job=~".*"} < on (agent, version, environment, tool, basis) toolwatch:tool_accuracy:floor1h{job=~".*"})
      * on (agent) group_left (owner) topk by (agent) (1, max by (agent, owner) (last_over_time(toolwatch_owner_info{job=~".*"}[3m])))
      or on (agent)
      (toolwatch:tool_accuracy:ratio1h{job=~".*"} < on (agent, version, environment, tool, basis) toolwatch:tool_accuracy:floor1h{job=~".*"})
    for: 10m
    labels:
      severity: warning
    annotations:
      summary: '{{ $before := printf `max(toolwatch:tool_accuracy:ratio1w{job=~".*", agent=%q, environment=%q, tool=%q, basis=%q})` $labels.agent $labels.environment $labels.tool $labels.basis | query | first | value }}{{ $labels.agent }} {{ $labels.version }}{{ with $labels.environment }} in {{ . }}{{ end }} passes the {{ $labels.basis }} in {{ $value | printf "%.2g" | humanizePercentage }} of its {{ $labels.tool }} calls, down from {{ $before | printf "%.2g" | humanizePercentage }}'
      runs_url: http://localhost:4319/queue?agent={{ $labels.agent | urlquery }}&version={{ $labels.version | urlquery }}{{ with $labels.environment }}&environment={{ . | urlquery }}{{ end }}&tool={{ $labels.tool | urlquery }}
      runbook_url: http://localhost:4319/runbook#toolwatchtoolaccuracyfalling
  - alert: ToolwatchPassRateFalling
    expr: |-
      (toolwatch:pass_rate:ratio3h{job=~".*"} < on (agent, version, environment, rubric, criterion) toolwatch:pass_rate:floor3h{job=~".*"})
      * on (agent) group_left (owner) topk by (agent) (1, max by (agent, owner) (last_over_time(toolwatch_owner_info{job=~".*"}[3m])))
      or on (agent)
      (toolwatch:pass_rate:ratio3h{job=~".*"} < on (agent, version, environment, rubric, criterion) toolwatch:pass_rate:floor3h{job=~".*"})
    for: 10m
    labels:
      severity: warning
    annotations:
      summary: '{{ $before := printf `max(toolwatch:pass_rate:ratio1w{job=~".*", agent=%q, environment=%q, rubric=%q, criterion=%q})` $labels.agent $labels.environment $labels.rubric $labels.criterion | query | first | value }}{{ $labels.agent }} {{ $labels.version }}{{ with $labels.environment }} in {{ . }}{{ end }} passes {{ $labels.rubric }}/{{ $labels.criterion }} in {{ $value | printf "%.2g" | humanizePercentage }} of runs, down from {{ $before | printf "%.2g" | humanizePercentage }}'
      runs_url: http://localhost:4319/runs?agent={{ $labels.agent | urlquery }}&version={{ $labels.version | urlquery }}{{ with $labels.environment }}&environment={{ . | urlquery }}{{ end }}&criterion={{ $labels.criterion | urlquery }}
      runbook_url: http://localhost:4319/runbook#toolwatchpassratefalling
  - alert: ToolwatchRuleViolations
    expr: |-
      ((sum by (agent, version, environment, rule) (increase(toolwatch_rule_violations_total{job=~".*"}[30m])) >= 3)
        / on (agent, version, environment) group_left
      sum by (agent, version, environment) (increase(toolwatch_trajectories_total{job=~".*"}[30m]))
      > 0.01)
      * on (agent) group_left (owner) topk by (agent) (1, max by (agent, owner) (last_over_time(toolwatch_owner_info{job=~".*"}[3m])))
      or on (agent)
      ((sum by (agent, version, environment, rule) (increase(toolwatch_rule_violations_total{job=~".*"}[30m])) >= 3)
        / on (agent, version, environment) group_left
      sum by (agent, version, environment) (increase(toolwatch_trajectories_total{job=~".*"}[30m]))
      > 0.01)
    for: 0s
    labels:
      severity: warning
    annotations:
      summary: "{{ $labels.agent }} {{ $labels.version }}{{ with $labels.environment }} in {{ . }}{{ end }} broke the rule {{ $labels.rule }} in {{ $value | printf \"%.2g\" | humanizePercentage }} of the last 30 minutes' runs"
      runs_url: http://localhost:4319/runs?agent={{ $labels.agent | urlquery }}&version={{ $labels.version | urlquery }}{{ with $labels.environment }}&environment={{ . | urlquery }}{{ end }}&check={{ $labels.rule | urlquery }}
      runbook_url: http://localhost:4319/runbook#toolwatchruleviolations
  - alert: ToolwatchProblemReopened
    expr: |-
      (max by (agent, version, problem) (last_over_time(toolwatch_problem_reopened{job=~".*"}[3m])))
      * on (agent) group_left (owner) topk by (agent) (1, max by (agent, owner) (last_over_time(toolwatch_owner_info{job=~".*"}[3m])))
      or on (agent)
      (max by (agent, version, problem) (last_over_time(toolwatch_problem_reopened{job=~".*"}[3m])))
    for: 0s
    labels:
      severity: warning
    annotations:
      summary: '{{ $labels.agent }} {{ $labels.version }} has a problem that had been resolved'
      runs_url: http://localhost:4319/queue/{{ $labels.problem | urlquery }}
      runbook_url: http://localhost:4319/runbook#toolwatchproblemreopened
  - alert: ToolwatchJudgeDisagrees
    expr: |-
      max by (rubric, criterion, model) (
        (toolwatch_judge_agreement_ratio{job=~".*", criterion!="(all)"} < 0.8
          or (toolwatch_judge_agreement_ratio{job=~".*", criterion!="(all)"} < 0.95 and toolwatch_judge_kappa{job=~".*"} < 0.4))
        and toolwatch_judge_audit_labels{job=~".*"} >= 30
        and on (rubric, rubric_version, model) toolwatch_judge_info{job=~".*"})
    for: 30m
    labels:
      severity: warning
    annotations:
      summary: '{{ $labels.model }} agrees with reviewers on {{ $labels.rubric }}/{{ $labels.criterion }} in only {{ $value | printf "%.2g" | humanizePercentage }} of audited runs'
      runs_url: http://localhost:4319/calibration?rubric={{ $labels.rubric | urlquery }}
      runbook_url: http://localhost:4319/runbook#toolwatchjudgedisagrees
  - alert: ToolwatchAgentSilent
    expr: |-
      ((sum by (agent, environment) (toolwatch:runs:increase30m{job=~".*", agent!="other"} offset 35m) >= 30
        or sum by (agent, environment) (toolwatch:runs:increase30m{job=~".*", agent!="other"} offset 1d) >= 30)
      unless sum by (agent, environment) (toolwatch:runs:increase30m{job=~".*"}) > 0
      unless sum by (agent) (
        toolwatch:runs:increase30m{job=~".*", environment!=""}
          unless on (agent, environment) last_over_time(toolwatch:runs:increase30m{job=~".*"}[1d] offset 25h)) > 0
      and on () toolwatch_spool_bytes{job=~".*"})
      * on (agent) group_left (owner) topk by (agent) (1, max by (agent, owner) (last_over_time(toolwatch_owner_info{job=~".*"}[3m])))
      or on (agent)
      ((sum by (agent, environment) (toolwatch:runs:increase30m{job=~".*", agent!="other"} offset 35m) >= 30
        or sum by (agent, environment) (toolwatch:runs:increase30m{job=~".*", agent!="other"} offset 1d) >= 30)
      unless sum by (agent, environment) (toolwatch:runs:increase30m{job=~".*"}) > 0
      unless sum by (agent) (
        toolwatch:runs:increase30m{job=~".*", environment!=""}
          unless on (agent, environment) last_over_time(toolwatch:runs:increase30m{job=~".*"}[1d] offset 25h)) > 0
      and on () toolwatch_spool_bytes{job=~".*"})
    for: 5m
    labels:
      severity: warning
    annotations:
      summary: '{{ $labels.agent }}{{ with $labels.environment }} in {{ . }}{{ end }} has had no run for 30 minutes, where about {{ $value | printf "%.0f" }} were expected'
      runs_url: http://localhost:4319/?agent={{ $labels.agent | urlquery }}
      runbook_url: http://localhost:4319/runbook#toolwatchagentsilent
- name: toolwatch-health
  rules:
  - alert: ToolwatchDown
    expr: max(absent(toolwatch_spool_bytes{job=~".*"}))
    for: 5m
    labels:
      severity: critical
    annotations:
      summary: No Toolwatch evaluator is reporting, so no run is being checked
      runs_url: http://localhost:4319/
      runbook_url: http://localhost:4319/runbook#toolwatchdown
  - alert: ToolwatchLoopFailing
    expr: sum by (reason) (increase(toolwatch_loop_failures_total{job=~".*", reason!="database_down"}[2m])) >= 3
    for: 5m
    labels:
      severity: critical
    annotations:
      summary: "Toolwatch's background work keeps failing: {{ $labels.reason }}"
      runs_url: http://localhost:4319/
      runbook_url: http://localhost:4319/runbook#toolwatchloopfailing
  - alert: ToolwatchBacklog
    expr: max(toolwatch_spool_lag_seconds{job=~".*"}) > 120
    for: 10m
    labels:
      severity: warning
    annotations:
      summary: Runs wait {{ $value | humanizeDuration }} to be checked
      runs_url: http://localhost:4319/
      runbook_url: http://localhost:4319/runbook#toolwatchbacklog
  - alert: ToolwatchSpoolFilling
    expr: max(toolwatch_spool_bytes{job=~".*"}) / max(toolwatch_spool_limit_bytes{job=~".*"}) > 0.8
    for: 5m
    labels:
      severity: warning
    annotations:
      summary: The spool is {{ $value | printf "%.2g" | humanizePercentage }} full; when it is full, senders are refused
      runs_url: http://localhost:4319/
      runbook_url: http://localhost:4319/runbook#toolwatchspoolfilling
  - alert: ToolwatchRedisMayEvict
    expr: max(toolwatch_redis_may_evict{job=~".*"}) == 1
    for: 5m
    labels:
      severity: warning
    annotations:
      summary: Redis is set to delete keys when it is full, and Toolwatch's data would go unseen
      runs_url: http://localhost:4319/
      runbook_url: http://localhost:4319/runbook#toolwatchredismayevict
  - alert: ToolwatchRefusingRequests
    expr: |-
      (sum by (outcome) (increase(toolwatch_otlp_requests_total{job=~".*", outcome!="accepted"}[10m])) >= 10)
        / on () group_left sum(increase(toolwatch_otlp_requests_total{job=~".*"}[10m]))
      > 0.01
    for: 5m
    labels:
      severity: warning
    annotations:
      summary: 'Toolwatch refuses {{ $value | printf "%.2g" | humanizePercentage }} of OTLP requests: {{ $labels.outcome }}'
      runs_url: http://localhost:4319/
      runbook_url: http://localhost:4319/runbook#toolwatchrefusingrequests
  - alert: ToolwatchDroppingSpans
    expr: |-
      (sum by (reason) (increase(toolwatch_spans_dropped_total{job=~".*", reason!~"duplicate|no_agent_activity"}[15m])) >= 20)
        / on () group_left sum(increase(toolwatch_spans_received_total{job=~".*"}[15m]))
      > 0.01
    for: 10m
    labels:
      severity: warning
    annotations:
      summary: 'Toolwatch drops {{ $value | printf "%.2g" | humanizePercentage }} of spans: {{ $labels.reason }}'
      runs_url: http://localhost:4319/
      runbook_url: http://localhost:4319/runbook#toolwatchdroppingspans
  - alert: ToolwatchDriftMissingRuns
    expr: max(toolwatch_drift_dropped_batches{job=~".*"}) - max(max_over_time(toolwatch_drift_dropped_batches{job=~".*"}[1d] offset 30m)) > 0
    for: 0s
    labels:
      severity: warning
    annotations:
      summary: The drift detector is behind, and has missed {{ $value | printf "%.0f" }} batches of runs in 30 minutes
      runs_url: http://localhost:4319/drift
      runbook_url: http://localhost:4319/runbook#toolwatchdriftmissingruns
  - alert: ToolwatchHistoryDown
    expr: min(toolwatch_history_up{job=~".*"}) == 0
    for: 5m
    labels:
      severity: warning
    annotations:
      summary: History's database cannot be read or written, so new runs wait in Redis
      runs_url: http://localhost:4319/
      runbook_url: http://localhost:4319/runbook#toolwatchhistorydown
  - alert: ToolwatchHistoryBehind
    expr: max(toolwatch_history_lag_seconds{job=~".*"}) > 300 unless on () min(toolwatch_history_up{job=~".*"}) == 0
    for: 10m
    labels:
      severity: warning
    annotations:
      summary: History is {{ $value | humanizeDuration }} behind, so the pages lack the newest runs
      runs_url: http://localhost:4319/
      runbook_url: http://localhost:4319/runbook#toolwatchhistorybehind
  - alert: ToolwatchHistoryLosingRuns
    expr: sum by (reason) (increase(toolwatch_history_lost_runs_total{job=~".*"}[30m])) > 0
    for: 0s
    labels:
      severity: warning
    annotations:
      summary: '{{ $value | printf "%.0f" }} runs of the last 30 minutes never reached history: {{ $labels.reason }}'
      runs_url: http://localhost:4319/
      runbook_url: http://localhost:4319/runbook#toolwatchhistorylosingruns
  - alert: ToolwatchRubricInvalid
    expr: min(toolwatch_rubric_reload_ok{job=~".*"}) == 0
    for: 5m
    labels:
      severity: warning
    annotations:
      summary: A changed rubric does not load. The old one still applies, but no process can restart
      runs_url: http://localhost:4319/
      runbook_url: http://localhost:4319/runbook#toolwatchrubricinvalid
  - alert: ToolwatchJudgeErrors
    expr: |-
      sum by (outcome) (increase(toolwatch_judge_calls_total{job=~".*", outcome!="ok"}[15m])) >= 3
      and on ()
      sum(increase(toolwatch_judge_calls_total{job=~".*", outcome!="ok"}[15m])) / sum(increase(toolwatch_judge_calls_total{job=~".*"}[15m]))
        > 0.2
    for: 10m
    labels:
      severity: warning
    annotations:
      summary: '{{ $value | printf "%.0f" }} judge calls failed in 15 minutes: {{ $labels.outcome }}'
      runs_url: http://localhost:4319/
      runbook_url: http://localhost:4319/runbook#toolwatchjudgeerrors
  - alert: ToolwatchJudgeDown
    expr: |-
      sum(increase(toolwatch_sampling_decisions_total{job=~".*", decision=~"sampled|findings|rare_path|new_version|quiet_agent|conversation|shed"}[1h])) >= 3
      unless on () toolwatch_judge_info{job=~".*"}
    for: 10m
    labels:
      severity: warning
    annotations:
      summary: Runs are queued for the judge, but no judge process is reporting
      runs_url: http://localhost:4319/
      runbook_url: http://localhost:4319/runbook#toolwatchjudgedown
  - alert: ToolwatchJudgeBacklog
    expr: |-
      max(toolwatch_judge_queue_oldest_seconds{job=~".*"}) > 1800
      or max(toolwatch_judge_queue_oldest_seconds{job=~".*"})
        and sum(increase(toolwatch_sampling_decisions_total{job=~".*", decision="shed"}[15m])) >= 10
    for: 10m
    labels:
      severity: warning
    annotations:
      summary: The judge is not keeping up; its oldest job has waited {{ $value | humanizeDuration }}
      runs_url: http://localhost:4319/
      runbook_url: http://localhost:4319/runbook#toolwatchjudgebacklog
  - alert: ToolwatchVerdictsLost
    expr: sum(increase(toolwatch_judge_lost_verdicts_total{job=~".*"}[1h])) > 0
    for: 0s
    labels:
      severity: warning
    annotations:
      summary: '{{ $value | printf "%.0f" }} verdicts were lost in an hour, as their runs were gone; pass rates may be biased'
      runs_url: http://localhost:4319/calibration
      runbook_url: http://localhost:4319/runbook#toolwatchverdictslost
  - alert: ToolwatchJudgeDeadLetters
    expr: max(toolwatch_judge_dead_letters{job=~".*"}) >= 10
    for: 15m
    labels:
      severity: info
    annotations:
      summary: The judge has given up on {{ $value | printf "%.0f" }} jobs
      runs_url: http://localhost:4319/
      runbook_url: http://localhost:4319/runbook#toolwatchjudgedeadletters
  - alert: ToolwatchJudgeBudgetSpent
    expr: |-
      max by (unit) (toolwatch_judge_budget_used_ratio{job=~".*"}) >= 0.9
      and on () sum(increase(toolwatch_sampling_decisions_total{job=~".*", decision="budget"}[30m])) >= 10
    for: 30m
    labels:
      severity: info
    annotations:
      summary: The judge has used {{ $value | printf "%.2g" | humanizePercentage }} of its hourly budget of {{ $labels.unit }}, and runs go unjudged
      runs_url: http://localhost:4319/
      runbook_url: http://localhost:4319/runbook#toolwatchjudgebudgetspent
