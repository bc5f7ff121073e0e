# Tunes the encoder on a CPU, however few questions there are. The values are the defaults, written out to be edited.
# Give the inputs as flags.
model: sentence-transformers/all-MiniLM-L6-v2
encoder:
  precision: auto  # bf16 where the CPU has it; int8 indexes faster where it does not
train:
  towers: query
  epochs: 3
  learning_rate: 1e-4
  base_share: 0.3
  batch_size: 32
