# LightOn's Agent-ModernColBERT recipe, for one GPU: GTE-ModernColBERT, tuned on the paper's labels and prefix.
# Here it scores the first stage's best 100. Give the inputs as flags.
synth:
  aim: step
  positives: 1
late:
  model: lightonai/GTE-ModernColBERT-v1
  context: reasoning
  query_prefix: 'Instruct: Given a user''s reasoning followed by a web search query, retrieve relevant passages that answer the query while incorporating the user''s reasoning\nQuery:'
  towers: both
  learning_rate: 3e-6
  batch_size: 32
  negatives: 7
  temperature: 0.01
  epochs: 2
  # The depth and the lengths are ours.
  depth: 100
  request_tokens: 1024
  document_tokens: 512
