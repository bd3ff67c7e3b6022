"""From settings and data to a `Plan`, in which every choice is made."""
