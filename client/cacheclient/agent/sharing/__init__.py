"""`--share-work`: dividing the compiles that several jobs miss at once."""
