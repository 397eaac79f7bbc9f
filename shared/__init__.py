"""The flow core, with the networks, training, data and run folders that both jobs use."""
