"""Who may do what: tokens, the keys that sign them, and OIDC."""
