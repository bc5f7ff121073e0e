# The paper's table of contexts, each with a model of its own, beside BM25 on the same input.
# In the same --out folder, it reuses the cells of ablate-2x2.yaml.
grid:
  context: [query, reasoning, question, queries, history, documents, question-reasoning]
  trained: [false, true]
  retriever: [dense, bm25]
synth:
  aim: step  # the paper's labels
train:
  learn_documents: false  # only the encoder is tuned, as in the paper
  learn_fusion: false  # no cell is a hybrid
