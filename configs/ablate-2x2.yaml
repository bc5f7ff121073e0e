# The paper's 2x2: the query alone or with its reasoning, before and after training.
# Give the inputs as flags, or none to try it on the demo.
grid:
  context: [query, reasoning]
  trained: [false, true]
  retriever: [dense]
synth:
  aim: step  # the paper's labels
train:
  learn_documents: false  # only the encoder is tuned, as in the paper
  learn_fusion: false  # no cell is a hybrid
