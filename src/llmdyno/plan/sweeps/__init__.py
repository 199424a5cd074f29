"""From the flags and files of a sweep to requests for the planner. No hardware is needed for this."""
