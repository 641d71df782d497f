"""What each operation returns: small, typed, and plain JSON through `to_dict`."""
