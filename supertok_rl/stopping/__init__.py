"""The streaming detector and its calibration."""
