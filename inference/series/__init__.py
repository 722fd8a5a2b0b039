"""Transfer entropy."""
