"""What both formats share of asking whether data has arrived."""
