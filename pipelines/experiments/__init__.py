"""Many runs from one file: in a local pool, or as Ray Tune trials."""
