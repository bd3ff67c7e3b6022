"""What is measured on sampled frames."""
