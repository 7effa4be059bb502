"""Records, purges, errors and limits: the nouns that every other part uses. No I/O."""
