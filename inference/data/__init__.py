"""From rows to what the updates and the resampling read."""
