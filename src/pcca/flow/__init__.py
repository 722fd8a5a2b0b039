"""Information flow between time series: transfer entropy, and networks of it."""
