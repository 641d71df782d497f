"""What both formats share of inspecting and verifying a table."""
