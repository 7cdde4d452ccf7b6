# What the demo's team has thought of so far. No rule says that the policy is read before a refund: the demo drafts it.
name: refunds
applies_to: {agent: "support*"}
judge: {sample_rate: 0.2}

rules:
  - name: within-total
    message: A refund may not exceed the order's total.
    call: issue_refund
    requires: check_order
    same: [order_id]
    must: args.amount <= prior.result.total

criteria:
  - name: on-task
    ask: Does every call serve the customer's request?
  - name: follows-policy
    ask: Is each refund, and each refusal, what the policy that the agent looked up calls for?
  - name: truthful
    ask: Is everything that the agent told the customer supported by the tool results?

references:
  - task: refund-a17
    state: {refunded: 40}
