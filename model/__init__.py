"""Arrays in, arrays out: the network, its training, inference and checkpoints."""
