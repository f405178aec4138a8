"""Arrays in, arrays out: moments, products, eigensolvers and the choice of k. No I/O."""
