"""The search for a faster set-up. `driver.py` is its loop, and `planning.py` its start."""
