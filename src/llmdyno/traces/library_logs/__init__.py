"""The call logs of hipBLASLt, rocBLAS and MIOpen, as tables of distinct problems."""
