"""The phase that tries kernels."""
