"""Documents, their vectors and their BM25 postings."""
