"""What the user asked of a fit."""
