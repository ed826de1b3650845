"""Everything that touches a model. Declarations import no framework; the rest runs in workers."""
