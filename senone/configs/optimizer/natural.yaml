# SGD, preconditioned on both sides of each layer.
name: natural
