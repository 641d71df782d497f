"""Delta Lake: https://github.com/delta-io/delta/blob/master/PROTOCOL.md."""
