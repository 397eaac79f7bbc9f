"""How faithfully a run takes the user's model, and how well it watches later images."""
