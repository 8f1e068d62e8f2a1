"""Complex values, impulses, nonlocal terms and unknown numbers, rewritten as problems that the solvers know."""
