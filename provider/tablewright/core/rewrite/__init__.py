"""Packing, reading, sorting and writing data files: one engine for both formats."""
