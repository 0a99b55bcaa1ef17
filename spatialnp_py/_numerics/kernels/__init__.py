"""Everything that numba compiles. No kernel allocates: callers pass in its buffers.

Read `definitions` for the sums, `tyler_weiszfeld` for the updates that they give,
and `driver` for the iteration. `jit` decides when kernels are compiled.
"""
