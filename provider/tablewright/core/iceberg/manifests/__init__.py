"""Manifests and manifest lists: https://iceberg.apache.org/spec/#manifests."""
