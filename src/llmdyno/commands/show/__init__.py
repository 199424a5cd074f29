"""`show`: a stored run, batch, label or baseline, as it ended."""

from llmdyno.commands.show.printing import show

__all__ = ["show"]
