"""How we compute: arrays in, arrays out.

Functions written in JAX expect to run inside `jax.enable_x64(True)`. Each method's `run` enters
that context itself and returns NumPy arrays.
"""
