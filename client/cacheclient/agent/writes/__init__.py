"""What the agent sends in the background: entries, and word of which entries were used."""
