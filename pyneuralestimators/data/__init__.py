"""The one reader of data and parameters, and the steps that take data to a network."""
