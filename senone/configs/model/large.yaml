# 600 -> 6 x 2048 -> states
layers: 6
width: 2048
