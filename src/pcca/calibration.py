"""`pcca.sbc`: simulation-based calibration."""
