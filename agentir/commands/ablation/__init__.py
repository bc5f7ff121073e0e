"""`agentir ablate`: a grid of runs, as one table."""
