"""Posterior -> correlations, axes, loadings and predictions."""
