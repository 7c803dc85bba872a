"""Statistical routines on arrays and DataFrames."""
