"""Tensor plumbing that knows nothing of the method: devices, random numbers, linear algebra, saved parts."""
