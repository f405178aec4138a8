"""What differs between operating systems: limits on memory and cores, and where scratch files can go."""
