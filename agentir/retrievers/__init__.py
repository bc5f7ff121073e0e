"""BM25, dense, hybrid and fused search, and what wraps around them."""
