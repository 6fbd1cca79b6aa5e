"""Tables of features: the reader, known data sets, transforms and row verdicts."""
