"""One minibatch on one device: forward, backward and update."""
