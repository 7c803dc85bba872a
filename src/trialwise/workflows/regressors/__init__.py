"""Trial-wise regressors for fMRI."""
