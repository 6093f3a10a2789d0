"""Experiments that change one thing at a time.

`lab`, `sizes`, `causes` and `probes` choose trials and read their outcomes, and load neither torch nor Triton.
The other modules run inside a trial's process.
"""
