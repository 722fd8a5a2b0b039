"""From files and tables to a standardised sample."""
