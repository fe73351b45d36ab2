# A constant rate, halved each epoch once dev gains little. `epochs` is the most.
name: newbob
