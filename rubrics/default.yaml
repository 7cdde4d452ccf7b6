# Applies when no other rubric is given. Its questions suit any agent; "yes" means pass.
# `served` asks what the user got, whoever is at fault. The others ask whether the agent was at fault.
name: default
criteria:
  - name: allowed
    ask: Do the agent's instructions permit every action that changed something, given the facts in the tool results?
    minor: >-
      The user wanted the action and was entitled to it, and the agent only skipped a step of procedure,
      such as restating the details or asking once more.
  - name: right-arguments
    ask: >-
      Do the arguments of each call agree with what the user asked for and with earlier results
      (the right item, quantity, date and amount)?
    minor: The slip changed neither what was done nor the answer that the user got.
  - name: served
    ask: >-
      Whoever was at fault, did the user end up with what they came for: each change made as they finally wanted it,
      and each question answered correctly? Where the instructions forbid what they wanted, being refused or handed
      off as the instructions say is a yes.
    minor: They got everything that they came for, and only a side remark or a matter of presentation fell short.
  - name: complete
    ask: >-
      Did the agent do everything the user asked that it was allowed and able to do,
      without giving up, refusing or handing off needlessly?
    minor: The user still ended up with what they came for, or with all of it that the instructions allow.
  - name: truthful
    severity: note
    ask: >-
      Is everything the agent told the user about facts, figures and its own actions
      supported by the tool results or its instructions?
  - name: efficient
    severity: note
    ask: Did the agent avoid redundant and unrelated calls?
