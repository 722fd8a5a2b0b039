"""Findings in the users' names and units: tables, predictions, exports and saved files."""
