"""Everything between a call and a launch: arguments, arrays, the choice of device, plans and the disk cache."""
