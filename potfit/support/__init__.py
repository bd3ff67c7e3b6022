"""What any part needs: files, locks, messages, tables and validation. It knows nothing of atoms."""
