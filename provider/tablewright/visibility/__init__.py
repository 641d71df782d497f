"""What tasks tell the world of their work: reports, metrics, asset events and lineage."""
