"""What a program is, and the one way from that to machine code."""
