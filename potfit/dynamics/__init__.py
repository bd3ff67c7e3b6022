"""What short dynamics and relaxations are run with."""
