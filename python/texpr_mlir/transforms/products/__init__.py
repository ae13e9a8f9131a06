"""Rewrites of a `texpr.kernel` that holds products, which bring it to a form that can be tiled."""
