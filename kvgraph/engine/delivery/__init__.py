"""How a superstep's messages reach the partitions that they are for."""
