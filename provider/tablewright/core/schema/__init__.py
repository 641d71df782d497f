"""Types, their spellings and schema changes: one model for both formats."""
