# 600 -> 3 x 256 -> states
layers: 3
width: 256
