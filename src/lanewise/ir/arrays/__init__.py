"""What array functions add to the IR: parallel loops, and the plans that the host runs."""
