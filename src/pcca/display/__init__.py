"""Words, figures and the report."""
