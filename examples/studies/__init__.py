"""What the two studies are made of."""
