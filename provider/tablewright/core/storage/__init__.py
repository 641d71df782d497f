"""Literal paths over fsspec."""
