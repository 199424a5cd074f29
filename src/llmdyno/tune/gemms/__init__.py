"""The phase that tunes GEMMs."""
