"""From a user's table to periods, a kernel and a forecast."""
