"""What all trainers share: the folder of a run, its checkpoints, its history and its progress."""
