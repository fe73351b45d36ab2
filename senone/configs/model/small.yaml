# 600 -> 4 x 512 -> states
layers: 4
width: 512
