"""How a warp's values are held in registers, and the arithmetic and collectives on them."""
