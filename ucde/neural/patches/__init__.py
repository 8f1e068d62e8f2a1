"""`network=patches`: small networks on parts of the domain, which adapt to the solution."""
