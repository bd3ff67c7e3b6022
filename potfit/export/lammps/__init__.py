"""Running potentials in an unmodified LAMMPS."""
