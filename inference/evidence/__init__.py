"""What resampling the independent units says, without trusting the model."""
