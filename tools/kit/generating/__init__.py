"""Makes inputs: random programs, synthetic jobs, and jobs from real projects."""
