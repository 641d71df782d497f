"""Which of many tables are due, and for what."""
