"""Declares the route by which a model is calibrated in batches, as a GPU needs."""

from gatecast_stages.stage import Lock

DECLARATIONS = (Lock("cuda"),)
