"""How we compute: arrays in, arrays out.

    Sample + Spec -> Posterior (methods/) + Evidence (evidence/) -> Result

The updates follow the namespace of their inputs. NumPy runs them unless JAX arrays are passed.
"""
