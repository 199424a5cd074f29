"""The phase that searches the engine's settings."""
