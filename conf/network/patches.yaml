# Small networks on parts of the domain, which adapt to the solution.
name: patches
