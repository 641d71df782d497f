"""`where` clauses, and what they say about a file from its metadata alone."""
