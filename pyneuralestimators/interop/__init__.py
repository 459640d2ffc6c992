"""Julia objects, R's states, and the workings of the thin layer ``jl``."""
