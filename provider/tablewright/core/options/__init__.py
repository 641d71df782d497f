"""Each operation's options: their one name, default, parser and description."""
