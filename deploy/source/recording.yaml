# Recording rules, in Prometheus's own format. Counters are summed after increase(), so that a restart of one
# replica is no drop, and ratios are taken of sums, so that a quiet replica does not weigh as much as a busy one.
groups:
  - name: toolwatch-windows
    interval: 1m # The weekly sums below divide by the number of these steps in a window.
    rules:
      - record: toolwatch:runs:increase30m
        expr: sum by (agent, version, environment) (increase(toolwatch_trajectories_total[30m]))

      # Unknown is neither a pass nor a fail. The judge's grades come from a sample that favours suspect runs.
      - record: toolwatch:grades:increase1h
        expr: |
          sum by (agent, version, environment, tool, basis, grade) (
            increase(toolwatch_tool_call_grades_total{basis!="judge", grade!="unknown"}[1h]))
      - record: toolwatch:tool_accuracy:ratio1h
        expr: |
          sum by (agent, version, environment, tool, basis) (toolwatch:grades:increase1h{grade="pass"})
            / (sum by (agent, version, environment, tool, basis) (toolwatch:grades:increase1h) > 0)
      # Below this a fall is real: 5 points and 4 standard errors under the week's figure, on 50 calls or more.
      - record: toolwatch:tool_accuracy:floor1h
        expr: |
          -clamp_min(4 * sqrt(
            toolwatch:tool_accuracy:ratio1w * (1 - toolwatch:tool_accuracy:ratio1w)
              / on (agent, environment, tool, basis) group_right ()
            (sum by (agent, version, environment, tool, basis) (toolwatch:grades:increase1h) >= 50)
          ), 0.05) + on (agent, environment, tool, basis) group_left toolwatch:tool_accuracy:ratio1w

      # Replicas of an earlier release count only all verdicts. Without those, an upgrade would resolve a firing alert.
      - record: toolwatch:verdicts:increase3h
        expr: |
          sum by (agent, version, environment, rubric, criterion) (
            increase(toolwatch_verdicts_sampled_total[3h])
              or sum without (verdict) (increase(toolwatch_verdicts_total{verdict=~"pass|fail"}[3h])))
      - record: toolwatch:verdicts_weighted:increase3h
        expr: |
          sum by (agent, version, environment, rubric, criterion, verdict) (
            increase(toolwatch_verdicts_weighted_total{verdict=~"pass|fail"}[3h]))
      - record: toolwatch:pass_rate:ratio3h
        expr: |
          sum by (agent, version, environment, rubric, criterion) (
            toolwatch:verdicts_weighted:increase3h{verdict="pass"})
            / (sum by (agent, version, environment, rubric, criterion) (toolwatch:verdicts_weighted:increase3h) > 0)
      # 10 points and 5 standard errors, on 50 verdicts or more. Unequal weights make the true error the larger.
      - record: toolwatch:pass_rate:floor3h
        expr: |
          -clamp_min(5 * sqrt(
            toolwatch:pass_rate:ratio1w * (1 - toolwatch:pass_rate:ratio1w)
              / on (agent, environment, rubric, criterion) group_right ()
            (toolwatch:verdicts:increase3h >= 50)
          ), 0.1) + on (agent, environment, rubric, criterion) group_left toolwatch:pass_rate:ratio1w

  # What is usual for an agent in one environment: all its versions, over the week before the window,
  # given 200 calls or 100 verdicts.
  - name: toolwatch-weeks
    interval: 2m
    rules:
      - record: toolwatch:grades:increase1w
        expr: |
          sum by (agent, environment, tool, basis, grade) (
            sum_over_time(toolwatch:grades:increase1h[1w] offset 1h)) / 60
      - record: toolwatch:tool_accuracy:ratio1w
        expr: |
          sum by (agent, environment, tool, basis) (toolwatch:grades:increase1w{grade="pass"})
            / (sum by (agent, environment, tool, basis) (toolwatch:grades:increase1w) >= 200)

      - record: toolwatch:verdicts_weighted:increase1w
        expr: |
          sum by (agent, environment, rubric, criterion, verdict) (
            sum_over_time(toolwatch:verdicts_weighted:increase3h[1w] offset 3h)) / 180
      - record: toolwatch:pass_rate:ratio1w
        expr: |
          sum by (agent, environment, rubric, criterion) (toolwatch:verdicts_weighted:increase1w{verdict="pass"})
            / sum by (agent, environment, rubric, criterion) (toolwatch:verdicts_weighted:increase1w)
          and
          sum by (agent, environment, rubric, criterion) (
            sum_over_time(toolwatch:verdicts:increase3h[1w] offset 3h)) / 180 >= 100

  # pass^k: the chance that k runs of a task all pass. Of n runs with c passes it is C(c, k) / C(n, k).
  - name: toolwatch-tasks
    interval: 2m
    rules:
      - record: toolwatch:task_passes:increase1d
        expr: |
          round(sum by (agent, version, environment, task) (
            increase(toolwatch_task_runs_total{task!="other", outcome="pass"}[1d])))
      - record: toolwatch:task_runs:increase1d
        expr: |
          round(sum by (agent, version, environment, task) (
            increase(toolwatch_task_runs_total{task!="other", outcome!="unknown"}[1d])))
      - record: toolwatch:task_pass_k
        labels: {k: "1"}
        expr: toolwatch:task_passes:increase1d / (toolwatch:task_runs:increase1d > 0)
      - record: toolwatch:task_pass_k
        labels: {k: "2"}
        expr: |
          toolwatch:task_pass_k{k="1"} * ignoring (k)
            (clamp_min(toolwatch:task_passes:increase1d - 1, 0) / (toolwatch:task_runs:increase1d - 1 > 0))
      - record: toolwatch:task_pass_k
        labels: {k: "3"}
        expr: |
          toolwatch:task_pass_k{k="2"} * ignoring (k)
            (clamp_min(toolwatch:task_passes:increase1d - 2, 0) / (toolwatch:task_runs:increase1d - 2 > 0))
      - record: toolwatch:task_pass_k
        labels: {k: "4"}
        expr: |
          toolwatch:task_pass_k{k="3"} * ignoring (k)
            (clamp_min(toolwatch:task_passes:increase1d - 3, 0) / (toolwatch:task_runs:increase1d - 3 > 0))
