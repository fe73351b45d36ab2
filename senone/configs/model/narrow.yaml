# 600 -> 4 x 320 -> states
layers: 4
width: 320
