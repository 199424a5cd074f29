"""What every command that launches shares: gather facts, start a batch, and see it through."""
