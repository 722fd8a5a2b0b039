"""(Data, Spec) -> Posterior, by the closed form, EM, coordinate ascent, Gibbs, SVI or NUTS."""
