"""The steps that carry out a plan: what they are, and the checks made before any is taken."""
