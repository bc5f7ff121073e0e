# A retriever against direct corpus interaction, with a live agent. Give --llm, --llm-model and the inputs.
grid:
  score: live
  tools: [search, pull, grep, shell]
  level: [L0, L3]
  context: [reasoning]
  trained: [false]
