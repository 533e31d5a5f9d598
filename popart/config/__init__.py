"""What a program gives a session besides the model: options, anchors, device and optimizer."""
