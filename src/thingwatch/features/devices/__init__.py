"""What each device does hour by hour, and when traffic calls for a look."""
