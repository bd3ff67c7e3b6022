"""Running a potential: derivatives, the uncertainty, the evaluator and the ASE calculator."""
