"""The data generators, replicate fits and result class that recovery, calibration and power share."""
