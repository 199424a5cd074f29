"""What a job measures."""
