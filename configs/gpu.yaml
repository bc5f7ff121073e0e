# Recommended for one GPU, and not yet measured. Give the inputs as flags.
# The 0.6B model reads long reasoning, and indexes several times faster than the paper's 4B.
# Only the query side is trained, so the corpus is encoded once and the adapter shares the base model.
model: Qwen/Qwen3-Embedding-0.6B
encoder:
  query_prefix: "Instruct: Given an agent's question, reasoning and search query, retrieve the passages that it needs\nQuery:"
  query_tokens: 2048
  document_tokens: 1024
train:
  towers: query
  lora_rank: 16
  learning_rate: 1e-4
  temperature: 0.02
  batch_size: 32
  checkpoint_layers: true  # add cache_gradients if memory runs out; each costs another forward pass
