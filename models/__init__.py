"""What we believe: NumPyro models, their priors, and simulators.

`generative` and `extensions` import NumPyro, which closed-form fits do not need, so this
package imports nothing itself.
"""
