"""Table rows to arrays: what is fitted in training and run again in a scan."""
