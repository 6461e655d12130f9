"""Who computes the chunks of a sum over rows."""
