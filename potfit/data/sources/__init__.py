"""From paths, globs, folders, archives and names to the files that hold frames."""
