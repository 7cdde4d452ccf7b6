"""Detects changes in an agent's behaviour. docs/drift.md has the method.

A run takes this path:
    observation   reduces it to yes-or-no `features`, with `measures` for its numbers
    detector      counts each version's runs in buckets, in its `state`
    cusum         tests each bucket against the `baseline`, and raises alarms
    window        drops the alarms that a change in `requests` accounts for; `shifts` reports that change
    change        opens an `episode` for the others, and follows it until it ends
"""
