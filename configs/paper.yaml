# The AgentIR paper's training recipe, for one 80 GB GPU. Give the inputs as flags.
model: Qwen/Qwen3-Embedding-4B
encoder:
  context: reasoning
  # Single quotes keep \n as a backslash and an n, as the authors' training script passes it.
  query_prefix: 'Instruct: Given a user''s reasoning followed by a web search query, retrieve relevant passages that answer the query while incorporating the user''s reasoning\nQuery:'
  document_prefix: ""
  query_tokens: 8192
  document_tokens: 4096
  precision: bf16  # the paper used fp16, but Qwen's makers advise this
passages:
  structure: false
synth:
  aim: step
  positives: 1
  correct_only: true
train:
  learn_documents: false
  towers: both
  lora_rank: 16
  lora_alpha: 64
  lora_dropout: 0.1
  lora_modules: [q_proj, k_proj, v_proj, o_proj, gate_proj, up_proj, down_proj]
  temperature: 0.01
  learning_rate: 1e-4
  warmup_share: 0.1
  epochs: 2
  batch_size: 4
  accumulation: 2
  hard_negatives: 7
  drop_parts: 0
  base_share: 0
  # These two save memory and change no gradient.
  cache_gradients: true
  checkpoint_layers: true
search:
  mode: dense
