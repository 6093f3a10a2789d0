"""Analyses a problem, checks and judges candidates, keeps their tree, and generates them."""
