"""What the loops of every role share."""
