"""Settings: their one declaration, and reading them from flags, variables and TOML."""
