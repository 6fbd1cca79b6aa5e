"""Each analyzer takes batches, keeps bounded state and yields findings."""
