"""The trainers that simulate."""
