# 600 -> 4 x 288 -> states
layers: 4
width: 288
