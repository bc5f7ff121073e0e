# One of the runs behind docs/results.md. Paths are relative to the working directory.
logs: hotpot/logs.train.jsonl
corpus: hotpot/corpus.jsonl
questions: hotpot/questions.train.jsonl
test_logs: hotpot/logs.test.jsonl
test_questions: hotpot/questions.test.jsonl
