# Made from deploy/source by `make generate`. Do not edit.
groups:
- name: toolwatch-windows
  interval: 1m
  rules:
  - record: toolwatch:runs:increase30m
    expr: sum by (agent, version, environment) (increase(toolwatch_trajectories_total{job=~".*"}[30m]))
  - record: toolwatch:grades:increase1h
    expr: |-
      sum by (agent, version, environment, tool, basis, grade) (
        increase(toolwatch_tool_call_grades_total{job=~".*", basis!="judge", grade!="unknown"}[1h]))
  - record: toolwatch:tool_accuracy:ratio1h
    expr: |-
      sum by (agent, version, environment, tool, basis) (toolwatch:grades:increase1h{job=~".*", grade="pass"})
        / (sum by (agent, version, environment, tool, basis) (toolwatch:grades:increase1h{job=~".*"}) > 0)
  - record: toolwatch:tool_accuracy:floor1h
    expr: |-
      -clamp_min(4 * sqrt(
        toolwatch:tool_accuracy:ratio1w{job=~".*"} * (1 - toolwatch:tool_accuracy:ratio1w{job=~".*"})
          / on (agent, environment, tool, basis) group_right ()
        (sum by (agent, version, environment, tool, basis) (toolwatch:grades:increase1h{job=~".*"}) >= 50)
      ), 0.05) + on (agent, environment, tool, basis) group_left toolwatch:tool_accuracy:ratio1w{job=~".*"}
  - record: toolwatch:verdicts:increase3h
    expr: |-
      sum by (agent, version, environment, rubric, criterion) (
        increase(toolwatch_verdicts_sampled_total{job=~".*"}[3h])
          or sum without (verdict) (increase(toolwatch_verdicts_total{job=~".*", verdict=~"pass|fail"}[3h])))
  - record: toolwatch:verdicts_weighted:increase3h
    expr: |-
      sum by (agent, version, environment, rubric, criterion, verdict) (
        increase(toolwatch_verdicts_weighted_total{job=~".*", verdict=~"pass|fail"}[3h]))
  - record: toolwatch:pass_rate:ratio3h
    expr: |-
      sum by (agent, version, environment, rubric, criterion) (
        toolwatch:verdicts_weighted:increase3h{job=~".*", verdict="pass"})
        / (sum by (agent, version, environment, rubric, criterion) (toolwatch:verdicts_weighted:increase3h{job=~".*"}) > 0)
  - record: toolwatch:pass_rate:floor3h
    expr: |-
      -clamp_min(5 * sqrt(
        toolwatch:pass_rate:ratio1w{job=~".*"} * (1 - toolwatch:pass_rate:ratio1w{job=~".*"})
          / on (agent, environment, rubric, criterion) group_right ()
        (toolwatch:verdicts:increase3h{job=~".*"} >= 50)
      ), 0.1) + on (agent, environment, rubric, criterion) group_left toolwatch:pass_rate:ratio1w{job=~".*"}
- name: toolwatch-weeks
  interval: 2m
  rules:
  - record: toolwatch:grades:increase1w
    expr: |-
      sum by (agent, environment, tool, basis, grade) (
        sum_over_time(toolwatch:grades:increase1h{job=~".*"}[1w] offset 1h)) / 60
  - record: toolwatch:tool_accuracy:ratio1w
    expr: |-
      sum by (agent, environment, tool, basis) (toolwatch:grades:increase1w{job=~".*", grade="pass"})
        / (sum by (agent, environment, tool, basis) (toolwatch:grades:increase1w{job=~".*"}) >= 200)
  - record: toolwatch:verdicts_weighted:increase1w
    expr: |-
      sum by (agent, environment, rubric, criterion, verdict) (
        sum_over_time(toolwatch:verdicts_weighted:increase3h{job=~".*"}[1w] offset 3h)) / 180
  - record: toolwatch:pass_rate:ratio1w
    expr: |-
      sum by (agent, environment, rubric, criterion) (toolwatch:verdicts_weighted:increase1w{job=~".*", verdict="pass"})
        / sum by (agent, environment, rubric, criterion) (toolwatch:verdicts_weighted:increase1w{job=~".*"})
      and
      sum by (agent, environment, rubric, criterion) (
        sum_over_time(toolwatch:verdicts:increase3h{job=~".*"}[1w] offset 3h)) / 180 >= 100
- name: toolwatch-tasks
  interval: 2m
  rules:
  - record: toolwatch:task_passes:increase1d
    expr: |-
      round(sum by (agent, version, environment, task) (
        increase(toolwatch_task_runs_total{job=~".*", task!="other", outcome="pass"}[1d])))
  - record: toolwatch:task_runs:increase1d
    expr: |-
      round(sum by (agent, version, environment, task) (
        increase(toolwatch_task_runs_total{job=~".*", task!="other", outcome!="unknown"}[1d])))
  - record: toolwatch:task_pass_k
    labels:
      k: '1'
    expr: toolwatch:task_passes:increase1d{job=~".*"} / (toolwatch:task_runs:increase1d{job=~".*"} > 0)
  - record: toolwatch:task_pass_k
    labels:
      k: '2'
    expr: |-
      toolwatch:task_pass_k{job=~".*", k="1"} * ignoring (k)
        (clamp_min(toolwatch:task_passes:increase1d{job=~".*"} - 1, 0) / (toolwatch:task_runs:increase1d{job=~".*"} - 1 > 0))
  - record: toolwatch:task_pass_k
    labels:
      k: '3'
    expr: |-
      toolwatch:task_pass_k{job=~".*", k="2"} * ignoring (k)
        (clamp_min(toolwatch:task_passes:increase1d{job=~".*"} - 2, 0) / (toolwatch:task_runs:increase1d{job=~".*"} - 2 > 0))
  - record: toolwatch:task_pass_k
    labels:
      k: '4'
    expr: |-
      toolwatch:task_pass_k{job=~".*", k="3"} * ignoring (k)
        (clamp_min(toolwatch:task_passes:increase1d{job=~".*"} - 3, 0) / (toolwatch:task_runs:increase1d{job=~".*"} - 3 > 0))
