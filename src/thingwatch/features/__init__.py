"""Records to arrays. Training and scanning share this code."""
