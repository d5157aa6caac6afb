"""The subcommands. Each module has `register`, which adds its parsers and gives each a `run`."""
