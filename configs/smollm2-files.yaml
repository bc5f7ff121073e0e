# smollm2.yaml for the tool sets that work on files. Give --tools shell, grep or pull.
llm:
  url: http://localhost:8000/v1
  model: HuggingFaceTB/SmolLM2-360M-Instruct
  temperature: 0
  max_tokens: 80
agent:
  dialect: tongyi
  show_example: true
  snippet_tokens: 32
  max_calls: 3
  context_tokens: 4000
  concurrency: 1
  level: L3
levels:
  l2_characters: 700
